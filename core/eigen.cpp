#include <encore/core/eigen.h>
#include <encore/core/internal/tensor_data.h>

namespace encore {

Shape detail::eigen_size(const Tensor& x, int rows, int columns, bool row_major) {
  if (x.device() != cpu()) fail("as_eigen: the tensor is on ", x.device(), ", not on the CPU");
  Shape size{x.shape().product(0, x.rank() - 1), x.rank() > 0 ? x.size(-1) : 1};
  if (columns == 1) size = {x.numel(), 1};
  if (rows == 1) size = {1, x.numel()};
  if (row_major || rows == 1 || columns == 1 || x.rank() < 2) {
    if (!x.is_contiguous())
      fail("as_eigen: a tensor with strides ", x.strides(),
           " is not dense: call contiguous() first");
  } else if (x.rank() > 2 ||
             !internal::strided(x, {size[1], size[0]}, {x.strides()[1], x.strides()[0]})
                  .is_contiguous()) {
    fail("as_eigen: the type is column-major, and a tensor of shape ", x.shape(), " and strides ",
         x.strides(), " is not: use an Eigen::RowMajor type");
  }
  if ((rows >= 0 && rows != size[0]) || (columns >= 0 && columns != size[1]))
    fail("as_eigen: a tensor of shape ", x.shape(), " does not fit the type's fixed size");
  return size;
}

}  // namespace encore
