#include "audit/auditor.h"

#include <algorithm>

#include "audit/rendering.h"
#include "base/errors.h"
#include "base/patterns/glob.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

/// Every kind of check, for all jobs. docs/reference/commands.md explains each.
const std::vector<std::string>& check_kinds() {
  static const std::vector<std::string> kinds{
      "cast",   "config",  "eviction", "gap",        "graph",     "replicas",   "run",
      "tables", "values",  "classes",  "companion",  "features",  "folded",     "layout",
      "ftrl",   "indices", "layer",    "match",      "optimizer", "partitions", "piece",
      "rows",   "setting", "unused",   "vocabulary", "adapter",
  };
  return kinds;
}

bool is_check_kind(std::string_view kind) { return std::ranges::count(check_kinds(), kind) > 0; }

}  // namespace

CheckError::CheckError(Audit audit)
    : Error(ErrorKind::invalid_argument,
            formatted("nothing was written, as the result may be wrong\n{}",
                      trimmed(audit_text(audit, false)))),
      audit_(std::make_shared<const Audit>(std::move(audit))) {}

Auditor::Auditor(std::span<const std::string> accept) {
  for (const std::string& item : accept) {
    const std::size_t equals = item.find('=');
    Accepted accepted{item.substr(0, equals), std::nullopt};
    if (equals != std::string::npos) accepted.glob = item.substr(equals + 1);
    if (!is_check_kind(accepted.kind)) {
      throw invalid_argument("--accept takes a kind of check, not {}; the kinds are {}",
                             in_quotes(accepted.kind), joined(check_kinds(), ", "));
    }
    accepted_.push_back(std::move(accepted));
  }
}

void Auditor::add(Check check, Advice advice) {
  if (!is_check_kind(check.kind)) throw internal_error("no check has the kind {}", check.kind);
  for (const Accepted& accepted : accepted_) {
    if (accepted.kind != check.kind) continue;
    if (!accepted.glob) return;
    const auto matches = [&](const std::string& name) {
      return glob_matches(*accepted.glob, name);
    };
    if (std::erase_if(check.tensors, matches) > 0 && check.tensors.empty()) return;
    if (const std::string fault = fault_in_braces(*accepted.glob); !fault.empty()) {
      check.message +=
          formatted(". {} does not close this: {}", accept_flag(check.kind, *accepted.glob), fault);
    }
  }
  for (std::string& flag : advice.suggestions) {
    if (std::ranges::count(audit_.suggestions, flag) == 0)
      audit_.suggestions.push_back(std::move(flag));
  }
  if (!advice.options.empty())
    audit_.choices.push_back(
        {check.tensors, std::move(advice.question), std::move(advice.options)});
  audit_.checks.push_back(std::move(check));
}

void Auditor::require_closed() const {
  if (!audit_.checks.empty()) throw CheckError(audit_);
}

std::string accept_flag(std::string_view kind, std::string_view glob) {
  return "--accept " + shell_word(formatted("{}{}{}", kind, glob.empty() ? "" : "=", glob));
}

}  // namespace tensorgraft
