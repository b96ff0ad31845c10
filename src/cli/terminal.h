#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tensorgraft/job.h"

namespace tensorgraft::cli {

bool results_are_colored();

/// To stdout. Throws when that fails, as on a full disk.
void print_result(std::string_view text);
/// To stderr.
void print_notes(std::span<const std::string> notes, std::string_view label = "note");
void print_error(std::string_view message);

/// Draws a bar when stderr is a terminal, and cancels the job once a signal has been caught.
void show_progress(const Progress& progress);

/// While one lives, Ctrl-C and its like cancel the job rather than kill the process, so that a
/// write can clear up. The signal takes its course afterwards.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();
};

}  // namespace tensorgraft::cli
