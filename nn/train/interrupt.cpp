#include <array>
#include <atomic>
#include <csignal>

#include <encore/nn/train/trainer.h>

namespace encore::nn {
namespace {

/// `mpirun` and batch systems turn an interrupt into SIGTERM, and a closed terminal sends SIGHUP.
constexpr std::array signals{SIGINT, SIGTERM, SIGHUP};

std::atomic<Trainer*> listener{nullptr};

void on_signal(int) {
  if (Trainer* const trainer = listener) trainer->request_stop();
}

}  // namespace

struct StopOnInterrupt::Previous {
  Trainer* trainer = nullptr;
  std::array<struct sigaction, signals.size()> actions{};
};

StopOnInterrupt::StopOnInterrupt(Trainer& trainer) : previous_(std::make_unique<Previous>()) {
  previous_->trainer = listener.exchange(&trainer);
  for (size_t i = 0; i < signals.size(); ++i) {
    struct sigaction action {};
    action.sa_handler = on_signal;
    action.sa_flags = static_cast<int>(SA_RESTART | (signals.at(i) == SIGINT ? SA_RESETHAND : 0));
    sigaction(signals.at(i), nullptr, &previous_->actions.at(i));
    const bool is_under_nohup =
        signals.at(i) == SIGHUP && previous_->actions.at(i).sa_handler == SIG_IGN;
    if (!is_under_nohup) sigaction(signals.at(i), &action, nullptr);
  }
}

StopOnInterrupt::~StopOnInterrupt() {
  for (size_t i = 0; i < signals.size(); ++i) {
    sigaction(signals.at(i), &previous_->actions.at(i), nullptr);
  }
  listener = previous_->trainer;
}

}  // namespace encore::nn
