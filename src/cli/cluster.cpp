#include "cli/cluster.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/url.h"
#include "kernels/sha256.h"

namespace tensorgraft::cli {
namespace {

/// They change no byte, so a rerun may change them.
constexpr std::array incidental_flags{"ray", "threads", "max-memory", "force", "json"};

thread_local const Part* current = nullptr;

}  // namespace

Part::Part(const Arguments& arguments, const Connect* connect)
    : arguments_(arguments), connect_(connect) {
  current = this;
}

Part::~Part() { current = nullptr; }

bool Part::is_worker() { return current != nullptr && current->connect_ == nullptr; }

std::optional<Cluster> Part::cluster(const std::function<TaskRunner()>& tasks) {
  if (current == nullptr) return std::nullopt;
  const std::string identity = current->identity();
  // NOLINTNEXTLINE(bugprone-std-exception-baseclass): no handler of errors may take it.
  if (is_worker()) throw Rehearsal{tasks(), identity};
  const std::string address = current->arguments_.one("ray").value_or("");
  if (address.empty()) throw invalid_argument("--ray takes an address, such as auto");
  return (*current->connect_)(address, identity);
}

std::string Part::identity() const {
  Sha256 hash;
  const auto add = [&](const std::string& word) {
    hash.add(bytes_of(SplitUrl(word).shown + '\0'));
  };
  add(TENSORGRAFT_VERSION);
  add(opened_.digest());
  std::ranges::for_each(arguments_.operands, add);
  for (const auto& [name, values] : arguments_.flags) {
    if (std::ranges::count(incidental_flags, name) > 0) continue;
    add(name);
    std::ranges::for_each(values, add);
  }
  return hash.hex();
}

}  // namespace tensorgraft::cli
