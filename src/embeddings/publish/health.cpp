#include "embeddings/publish/health.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "base/units.h"
#include "embeddings/publish/footprint.h"
#include "embeddings/store/keys.h"
#include "kernels/xxh3.h"

namespace tensorgraft::embeddings {
namespace {

/// Memory left free for the server's buffers of our commands.
constexpr std::uint64_t reserve_bytes = 1 << 20;
/// How many keys of a table are looked up to see how it spreads over a cluster.
constexpr std::int64_t sampled_keys = 4096;
constexpr std::chrono::milliseconds replica_poll(50);

bool answers_info(const redis::Info& info) { return info.number("evicted_keys").has_value(); }

/// A user who may not run INFO may still be allowed CONFIG GET.
std::string eviction_policy_of(redis::Client& client, const redis::Address& node,
                               const redis::Info& info) {
  const auto setting = [&](std::string_view field, std::string_view name) -> std::string {
    if (answers_info(info)) return std::string(info.text(field));
    const redis::Reply reply = client.ask(node, {"CONFIG", "GET", name});
    return reply.is_error() || reply.items().size() < 2 ? "" : reply.items()[1].text();
  };
  if (setting("maxmemory", "maxmemory") == "0") return "noeviction";
  return setting("maxmemory_policy", "maxmemory-policy");
}

/// For each replica, how much of the primary's stream it has confirmed. 0 while it is syncing.
std::vector<std::uint64_t> replica_offsets(const redis::Info& info) {
  std::vector<std::uint64_t> offsets;
  for (const redis::Info& replica : info.list("slave"))
    offsets.push_back(replica.text("state") == "online" ? replica.number("offset").value_or(0) : 0);
  return offsets;
}

/// Whether all replicas of the node, and at least `expected`, came to `offset`. This polls INFO,
/// since WAIT covers only the writes of its own connection.
bool replicas_catch_up(redis::Client& client, const redis::Address& node, std::size_t expected,
                       std::uint64_t offset) {
  const redis::WaitPolicy& policy = client.wait_policy();
  std::uint64_t furthest = 0;
  for (auto deadline = redis::Clock::now() + policy.timeout; redis::Clock::now() < deadline;) {
    std::vector<std::uint64_t> offsets = replica_offsets(redis::Info(client.ask(node, {"INFO"})));
    offsets.resize(std::max(offsets.size(), expected));
    const std::uint64_t slowest = offsets.empty() ? offset : std::ranges::min(offsets);
    if (slowest >= offset) return true;
    if (slowest > furthest) deadline = redis::Clock::now() + policy.timeout;
    furthest = std::max(furthest, slowest);
    if (policy.on_wait) policy.on_wait();
    policy.wait({}, redis::Clock::now() + replica_poll);
  }
  return false;
}

}  // namespace

ServerHealth::ServerHealth(redis::Client& client) {
  for (const redis::Address& address : client.masters()) {
    const redis::Info info(client.ask(address, {"INFO"}));
    nodes_.emplace(client.name(address),
                   Node{address, info, eviction_policy_of(client, address, info)});
  }
}

void ServerHealth::require_room(VersionStore& store, const Manifest& manifest, double share) const {
  const redis::Client& client = store.client();
  std::map<std::string, double> bytes;
  for (std::size_t id = 0; id < manifest.tables.size(); ++id) {
    KeyNames key(store.prefix(), manifest.own_layer(id));
    const std::int64_t samples =
        client.is_cluster() ? std::min(manifest.tables[id].keys(), sampled_keys) : 1;
    std::map<std::string, double> hits;
    for (std::int64_t number = 0; number < samples; ++number)
      ++hits[client.name(client.owner_of(key(number)))];
    for (const auto& [name, node] : nodes_)
      bytes[name] += footprint_of(store.prefix(), manifest, id, node.info) * hits[name] /
                     std::max<std::int64_t>(samples, 1);
  }
  for (const auto& [name, node] : nodes_) {
    const auto number = [&info = node.info](std::string_view field) {
      return info.number(field).value_or(0);
    };
    const std::uint64_t limit =
        number("maxmemory") > 0 ? number("maxmemory") : number("total_system_memory");
    const std::uint64_t needed = static_cast<std::uint64_t>(bytes[name] * share) + reserve_bytes;
    const std::uint64_t free = limit - std::min(limit, number("used_memory"));
    if (limit == 0 || bytes[name] == 0 || needed <= free) continue;
    throw limit_exceeded("not enough memory: the rows need about {}, and {} of {} is free",
                         human_bytes(needed), human_bytes(free), human_bytes(limit))
        .with_hint("Prune old versions, raise maxmemory, or try --cast or --layout blocks")
        .in_file(name);
  }
}

void ServerHealth::check_eviction(const Manifest& manifest, Auditor& auditor) const {
  for (const auto& [name, node] : nodes_) {
    const std::string& policy = node.eviction_policy;
    if (policy == "noeviction" || (policy.starts_with("volatile-") && !manifest.ttl)) continue;
    // A reader notices a lost row of a dense table, but takes a lost key for an unknown id.
    if (policy.empty() && std::ranges::none_of(manifest.tables, &StoredTable::keyed)) continue;
    const std::string message =
        policy.empty()
            ? formatted(
                  "{} does not tell its eviction policy, and an evicted row of a key-value "
                  "table would read as an unknown id. Allow the user +info",
                  name)
            : formatted(
                  "{} has the eviction policy {}, so once it is full it drops rows of the "
                  "live version. Set its maxmemory-policy to noeviction",
                  name, printable(policy));
    auditor.add({"eviction", {}, message},
                {.question = "can the server lose rows?",
                 .options = {{{accept_flag("eviction")},
                              "it never has to evict, or the readers can do without any row"}}});
    return;
  }
}

std::vector<std::string> ServerHealth::notes() const {
  for (const auto& [name, node] : nodes_) {
    if (answers_info(node.info)) continue;
    return {formatted(
        "{} does not answer INFO, so its memory and replicas were not checked; every key was "
        "counted instead",
        name)};
  }
  return {};
}

std::string ServerHealth::fingerprint() const {
  std::uint64_t runs = 0;
  std::uint64_t evicted = 0;
  for (const auto& [name, node] : nodes_) {
    if (!answers_info(node.info) || node.info.text("run_id").empty()) return "";
    runs += xxh3(bytes_of(node.info.text("run_id")));
    evicted += node.info.number("evicted_keys").value_or(0);
  }
  return formatted("{:016x}:{}", runs, evicted);
}

bool ServerHealth::has_restarted_since(std::string_view earlier) const {
  const std::string now = fingerprint();
  return !earlier.empty() && !now.empty() && parent_of(earlier, ':') != parent_of(now, ':');
}

bool ServerHealth::check(redis::Client& client) const {
  const std::vector<redis::Address> masters = client.masters();
  bool proven = masters.size() == nodes_.size();
  for (const redis::Address& address : masters) {
    const redis::Info now(client.ask(address, {"INFO"}));
    const auto before = nodes_.find(client.name(address));
    if (!answers_info(now) || before == nodes_.end() || !answers_info(before->second.info) ||
        now.text("run_id") != before->second.info.text("run_id")) {
      proven = false;
      continue;
    }
    const std::uint64_t evicted = now.number("evicted_keys").value_or(0);
    const std::uint64_t earlier = before->second.info.number("evicted_keys").value_or(0);
    if (evicted <= earlier) continue;
    throw data_loss("its memory is full, and it has evicted {} since the export began",
                    counted(evicted - earlier, "key"))
        .with_hint("Some may be the live version's: check it with `embeddings verify`")
        .in_file(before->first);
  }
  return proven;
}

void ServerHealth::await_replicas(redis::Client& client, Auditor& auditor) const {
  const ServerHealth now(client);
  for (const auto& [name, node] : now.nodes_) {
    const auto before = nodes_.find(name);
    const std::size_t expected =
        before == nodes_.end() ? 0 : before->second.info.list("slave").size();
    if (replicas_catch_up(client, node.address, expected,
                          node.info.number("master_repl_offset").value_or(0)))
      continue;
    auditor.add(
        {"replicas",
         {},
         formatted("a replica of {} lacks rows of the new version, and has made no progress "
                   "for {}. A failover would lose them",
                   name, client.wait_policy().text())},
        {.question = "will it catch up?",
         .options = {{{"--resume", "--timeout 10m"}, "it is busy, or is syncing anew"},
                     {{"--resume", accept_flag("replicas")},
                      "it serves no reader, and will not become the primary"}}});
    return;
  }
}

}  // namespace tensorgraft::embeddings
