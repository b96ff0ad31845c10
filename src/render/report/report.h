#pragma once

#include <optional>
#include <string>

#include "io/path.h"
#include "tensorgraft/graft.h"

namespace tensorgraft {

/// Writes what render_report() returns. Even `force` replaces only a page, and so no input.
void save_report(const Checkpoint& checkpoint, const std::optional<Checkpoint>& other,
                 const Path& path, bool force, bool sync, const JobOptions& job);

/// The page on a graft's plan, complete or not. It reads no tensor's values.
struct GraftPage {
  Graft graft;
  /// As they were given to the graft.
  Checkpoint source;
  Checkpoint target;
  /// What the audit of the output found, if that stopped the write.
  Audit output_audit{};

  std::string html() const;
  /// A plan is made again and again, so this replaces the page of an earlier graft unasked. It
  /// throws already_exists for any other file with content, and so spares every input and output.
  void save(const Path& path, bool sync) const;
};

}  // namespace tensorgraft
