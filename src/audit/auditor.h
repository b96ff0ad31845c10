#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/patterns/glob.h"
#include "tensorgraft/audit.h"

namespace tensorgraft {

/// How the user can settle a check. It is shown only while the check is open.
struct Advice {
  /// What the files decide. Never --accept or --partial.
  std::vector<std::string> suggestions{};
  /// What they do not decide. Empty for no choice.
  std::string question{};
  std::vector<Choice::Option> options{};
};

/// Collects the checks of one job, less those that the user has accepted. A rule of the audit is a
/// function that reads a plan and calls add().
class Auditor {
 public:
  /// Each item of `accept` is `KIND` or `KIND=GLOB`. Throws invalid_argument for an unknown kind.
  explicit Auditor(std::span<const std::string> accept);

  /// The kind must be one of those in auditor.cpp. The message must not name the check's tensors,
  /// since a glob may accept some of them.
  void add(Check check, Advice advice = {});

  const Audit& audit() const { return audit_; }
  /// Throws CheckError while a check is open.
  void require_closed() const;

 private:
  struct Accepted {
    std::string kind;
    std::optional<std::string> glob;
  };

  std::vector<Accepted> accepted_;
  Audit audit_;
};

/// `--accept KIND[=GLOB]`, quoted for a shell, for an option of a choice. A name needs
/// escape_glob().
std::string accept_flag(std::string_view kind, std::string_view glob = {});

}  // namespace tensorgraft
