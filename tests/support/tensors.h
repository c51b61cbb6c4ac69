#pragma once

#include <ostream>
#include <vector>

#include <encore/encore.h>
#include <encore/tests/support/support.h>

namespace encore::test {

using Values = std::vector<double>;

inline const std::vector<Policy> all_policies{Policy::none, Policy::cheap, Policy::layers,
                                              Policy::sqrt};

/// The largest difference over the largest expected value. Infinite for NaN or another size.
double relative_error(const Values& actual, const Values& expected);
double relative_error(const Tensor& actual, const Values& expected);
double relative_error(const Tensor& actual, const Tensor& expected);

bool same_bits(const Tensor& a, const Tensor& b);

/// On the default device.
int64_t live_bytes();

/// Checks that a dry run's bytes, FLOPs and nodes are the real run's.
void check_predicts(const nn::StudyResult& dry, const nn::StudyResult& real);

#define CHECK_VALUES(actual, ...) \
  CHECK(::encore::test::relative_error(actual, ::encore::test::Values{__VA_ARGS__}) < 2e-6)

}  // namespace encore::test
