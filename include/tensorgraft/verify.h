#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tensorgraft/error.h"
#include "tensorgraft/inspect.h"

namespace tensorgraft {

struct VerifyOptions {
  /// NaN and Inf are problems too.
  bool values = false;
  JobOptions job{};
};

struct Verification {
  std::string path;
  /// Empty for a sound checkpoint.
  std::vector<Error> problems{};
  /// False when nothing could be learnt: no such path, a format that is not read, no permission.
  bool examined = true;
  /// Whether checksums cover the values. Without them a changed value goes unnoticed.
  bool has_checksums = false;
  /// How many have no problem.
  std::uint64_t tensors = 0;
};

/// Reads all of each checkpoint, and lists every problem rather than throw the first.
/// The results are in the natural order of the paths, step_200 before step_1000.
std::vector<Verification> verify(std::vector<std::string> paths, const VerifyOptions& options = {});

std::string render_verifications(std::span<const Verification> results, Rendering rendering);

struct Salvage {
  /// The tensors that are all there and pass their checksums, with the extras.
  Checkpoint checkpoint;
  /// Each tensor that is lost has one that names it.
  std::vector<Error> problems;
  /// Whether no tensor is lost, named or not. Damage to a zip's directory alone may cost none.
  bool complete = true;
};

/// Reads all of a damaged checkpoint to find what is intact. Throws when not even its index is.
Salvage salvage(const std::string& path, const JobOptions& job = {});

}  // namespace tensorgraft
