#include <algorithm>
#include <cmath>

#include <encore/autograd/backward.h>
#include <encore/autograd/grad_mode.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/random.h>
#include <encore/nn/train/gradients.h>
#include <encore/nn/train/internal/agreement.h>
#include <encore/nn/train/internal/packet.h>
#include <encore/nn/train/internal/stepper.h>
#include <encore/nn/train/internal/streams.h>
#include <encore/ops/autocast.h>

namespace encore::internal {
namespace {

uint64_t version_of(const Tensor& x) { return data_of(x).storage->version(); }

nn::Loss training_loss(const AnyTask& task, const std::vector<const std::any*>& rows,
                       std::optional<DType> autocast) {
  const EnableGrad grad;
  const Autocast precision(autocast);
  nn::Loss loss = loss_of(task, rows);
  if (!loss.value.defined()) {
    fail("the loss function gave no loss to train on: give the model labels or targets");
  }
  return loss;
}

/// Layerdrop may leave a loss that depends on no trainable parameter.
void backward_times(const Tensor& loss, double weight) {
  if (!loss.requires_grad()) return;
  backward(loss, {.seed = filled(loss.shape(), weight, loss.dtype(), loss.device())});
}

}  // namespace

Stepper::Stepper(const nn::TrainerOptions& options, nn::Communicator& replicas, DeviceSums* sums,
                 Tensors parameters, const Tensors& buffers, bool dense_gradients)
    : options_(options),
      replicas_(replicas),
      parameters_(std::move(parameters)),
      device_(parameters_.at(0).device()),
      meter_(parameters_),
      dense_gradients_(dense_gradients) {
  if (sums != nullptr)
    buckets_ = std::make_unique<Buckets>(replicas, *sums, parameters_, options.reduction_bytes);
  for (const Tensor& buffer : buffers) {
    snapshots_.push_back({buffer, copy_as(buffer, buffer.dtype()), version_of(buffer)});
  }
}

double Stepper::Work::sending_factor() const {
  return denominator > 0 ? denominator / static_cast<double>(share.batch.size()) : 1;
}

StepResult Stepper::run(const Step& step) {
  const DefaultDevice there(device_);
  Work work{step, {device_, step.policy, 0}};
  // A sum that overlaps backward is wasted if memory then runs out, and all must run the batch
  // again. So it is tried once, and only while memory has been enough. The bits are the same.
  for (bool first = true;; first = false) {
    const std::vector<std::string> reports = agree(replicas_, "taking a step", [&] {
      bool sound = false;
      try {
        if (first) begin(work);
        sound = run_share(work, first && last_step_fitted_);
      } catch (...) {
        if (buckets_) buckets_->finish(1);
        start_afresh();
        throw;
      }
      if (buckets_) buckets_->finish(work.sending_factor());
      return sound ? report(work) : "";
    });
    if (std::ranges::count(reports, "") > 0) continue;
    StepResult result = conclude(work, reports);
    last_step_fitted_ = result.recovered == nn::Recovery::none;
    return result;
  }
}

void Stepper::begin(Work& work) {
  for (Snapshot& snapshot : snapshots_) {
    if (version_of(snapshot.buffer) == snapshot.version) continue;
    map_into(snapshot.copy, Formula::copy, {snapshot.buffer});
    snapshot.version = version_of(snapshot.buffer);
  }
  work.share = work.step.loader.next();
  std::erase_if(work.share.rows, [&](const LoadedRow& row) {
    if (row.value.has_value()) return false;
    work.skipped_rows.push_back(row.index);
    work.shortage = "out of memory while loading";
    return true;
  });
  const int64_t rows = std::ssize(work.share.rows);
  work.ladder = {device_, work.step.policy,
                 options_.micro_batch > 0 ? std::min(options_.micro_batch, rows) : rows};
}

void Stepper::start_afresh() {
  if (buckets_) {
    buckets_->clear();
  } else {
    for (const Tensor& parameter : parameters_) parameter.set_grad({});
  }
  for (Snapshot& snapshot : snapshots_) {
    if (version_of(snapshot.buffer) == snapshot.version) continue;
    data_of(snapshot.buffer).storage->mark_written();
    map_into(snapshot.buffer, Formula::copy, {snapshot.copy});
    snapshot.version = version_of(snapshot.buffer);
  }
}

void Stepper::forget_totals(Work& work) {
  work.totals = {};
  work.denominator = 0;
  work.held_counts.clear();
  meter_.forget_held();
}

bool Stepper::run_share(Work& work, bool overlap) {
  std::vector<LoadedRow>& rows = work.share.rows;
  for (; !rows.empty(); overlap = false) {
    try {
      try_share(work, overlap);
      return true;
    } catch (const OutOfMemory& error) {
      work.shortage = error.what();
    } catch (const std::bad_alloc&) {
      work.shortage = "out of memory on the host";
    }
    if (!work.ladder.descend()) {
      work.skipped_rows.push_back(rows[work.position].index);
      rows.erase(rows.begin() + static_cast<int64_t>(work.position));
    }
    if (buckets_ && buckets_->has_sent()) return false;
  }
  run_stand_in(work);
  return true;
}

void Stepper::try_share(Work& work, bool overlap) {
  const std::span<const LoadedRow> rows = work.share.rows;
  forget_totals(work);
  work.position = 0;
  start_afresh();
  Generator generator(seed_of(work.step.seed, Stream::step, {work.step.number, replicas_.rank()}));
  const UseGenerator use(generator);
  for (size_t count = 0; work.position < rows.size(); work.position += count) {
    const Checkpointing policy(work.ladder.policy());
    const size_t left = rows.size() - work.position;
    count = std::min<size_t>(work.ladder.piece(), left);
    run_piece(work, rows.subspan(work.position, count), overlap && count == left);
  }
  for (const Tensor& parameter : dense_gradients_ ? parameters_ : Tensors()) parameter.grad();
  try {
    if (!work.step.stand_in.has_row()) work.step.stand_in.keep(rows.back().value);
  } catch (const OutOfMemory&) {
    // The next step offers another.
  }
}

void Stepper::run_piece(Work& work, std::span<const LoadedRow> rows, bool send_early) {
  std::vector<const std::any*> values;
  for (const LoadedRow& row : rows) values.push_back(&row.value);
  const nn::Loss loss = training_loss(work.step.task, values, options_.autocast);
  double weight = 1;
  if (loss.count > 0) {
    // The batch's count is not known until every piece has run. Dividing by an estimate of it keeps
    // gradients at their final size meanwhile, which fp16 needs. For a count of rows it is exact.
    const double estimate = (work.totals.count + loss.count) *
                            static_cast<double>(work.share.batch.size()) /
                            static_cast<double>(work.position + rows.size());
    if (work.denominator > 0) nn::scale_grads(parameters_, work.denominator / estimate);
    work.denominator = estimate;
    weight = loss.count / estimate;
  }
  if (send_early && buckets_) buckets_->send_when_ready(work.sending_factor());
  backward_times(loss.value.to(compute_type(loss.value.dtype())), weight * work.step.loss_scale);
  if (!meter_.hold(loss.value)) return work.totals.add(loss, std::ssize(rows));
  work.held_counts.push_back(loss.count);
  work.totals.add_unread(loss, std::ssize(rows));
}

void Stepper::run_stand_in(Work& work) {
  StandIn& stand_in = work.step.stand_in;
  forget_totals(work);
  start_afresh();
  try {
    // A replica that a short first batch left out has had no row to keep.
    if (!stand_in.has_row() && work.skipped_rows.empty()) {
      const std::any row = work.step.loader.load(work.step.number, work.share.batch.back());
      if (row.has_value()) stand_in.keep(row);
    }
    if (!stand_in.has_row()) return;
    Generator generator(
        seed_of(work.step.seed, Stream::step, {work.step.number, replicas_.rank()}));
    const UseGenerator use(generator);
    const Checkpointing policy(work.ladder.policy());
    const std::any row = stand_in.row();
    backward_times(training_loss(work.step.task, {&row}, options_.autocast).value, 0);
  } catch (const OutOfMemory&) {
    // Zeros are sent all the same.
  } catch (const std::bad_alloc&) {
  }
  start_afresh();  // zero times NaN is not zero
}

std::string Stepper::report(const Work& work) const {
  Totals totals = work.totals;
  totals.skipped_rows = work.skipped_rows;
  const NormMeter::Reading reading = meter_.read();
  for (size_t i = 0; i < work.held_counts.size(); ++i)
    totals.add_value(reading.held[i], work.held_counts[i]);
  const bool skipped = !work.skipped_rows.empty();
  return pack(totals.packed(), skipped ? nn::Recovery::skipped : work.ladder.recovery(),
              skipped ? work.shortage : std::string(), reading.sum_of_squares,
              buckets_ ? buckets_->used() : std::vector<uint8_t>());
}

StepResult Stepper::conclude(const Work& work, const std::vector<std::string>& reports) const {
  StepResult result;
  std::vector<uint8_t> used_anywhere(parameters_.size(), buckets_ ? 0 : 1);
  double squares = 0;
  for (const std::string& part : reports) {
    std::string packed;
    nn::Recovery recovered{};
    std::string shortage;
    double its_squares = 0;
    std::vector<uint8_t> used;
    unpack(part, packed, recovered, shortage, its_squares, used);
    const Totals totals = Totals::unpacked(packed);
    // All take the first replica's norm, so that their weights stay the same to the bit.
    if (result.lost_share.empty()) squares = its_squares;
    result.lost_share.push_back(totals.rows == 0 && !totals.skipped_rows.empty());
    result.totals.add(totals);
    result.recovered = std::max(result.recovered, recovered);
    if (result.shortage.empty()) result.shortage = shortage;
    for (size_t i = 0; i < used.size(); ++i) used_anywhere[i] |= used[i];
  }
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (used_anywhere[i] == 0) parameters_[i].set_grad({});
  }
  const double divided_by =
      buckets_ ? static_cast<double>(work.share.batch.size()) : work.denominator;
  const double count = result.totals.count;
  result.factor = (count > 0 ? divided_by / count : 1) / work.step.loss_scale;
  result.norm = std::sqrt(squares) * result.factor;
  return result;
}

}  // namespace encore::internal
