#pragma once

#include <memory>
#include <string>

#include "base/bytes.h"

namespace tensorgraft {

class Sha256 {
 public:
  Sha256();
  ~Sha256();

  void add(Bytes bytes);
  /// Returns the digest. Nothing may be added afterwards.
  std::string hex();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorgraft
