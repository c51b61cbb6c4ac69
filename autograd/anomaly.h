#pragma once

namespace encore {

/// For a scope on this thread, the first op whose output or gradient has a NaN or an infinity
/// throws an error that names it. Ops without inputs, such as `full`, may make infinities on
/// purpose, and are exempt. Each check waits for the device, so this is for debugging.
class DetectAnomaly {
 public:
  [[nodiscard]] explicit DetectAnomaly(bool enabled = true);
  ~DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;

 private:
  bool previous_;
};

}  // namespace encore
