#pragma once

#include <array>
#include <memory>
#include <string>

#include "base/bytes.h"

namespace tensorgraft {

class Sha256 {
 public:
  Sha256();
  ~Sha256();

  void add(Bytes bytes);
  /// Both return the digest. Nothing may be added afterwards.
  std::array<unsigned char, 32> bytes();
  std::string hex();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorgraft
