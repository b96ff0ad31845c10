#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "folder.h"
#include "tensorgraft/error.h"

namespace tensorgraft::fuzz {

/// Throws a finding.
inline void require(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error("broken: " + promise);
}

/// Runs `body` and tells whether it got through. A clean refusal is no finding.
template <typename Body>
bool accepts(const Body& body) {
  try {
    body();
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) throw;
    return false;
  }
}

/// Opens the folder's first path, and does with it what the commands do: list, show, read, rename
/// and write. What is written must open again, with the same values.
void exercise(const Folder& folder);

}  // namespace tensorgraft::fuzz
