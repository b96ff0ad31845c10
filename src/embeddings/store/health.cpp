#include "embeddings/store/health.h"

#include <algorithm>
#include <bit>

#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"
#include "embeddings/store/rows.h"

namespace tensorgraft::embeddings {
namespace {

/// Redis 7's overhead for each key: its entry, object and bucket, its expiry, and its cluster slot.
constexpr std::uint64_t entry_bytes = 64;
constexpr std::uint64_t expiry_bytes = 48;
constexpr std::uint64_t cluster_bytes = 16;
/// Memory left free for the server's buffers of our commands.
constexpr std::uint64_t reserve_bytes = 1 << 20;
/// How many keys of a table are looked up to see how it spreads over a cluster.
constexpr std::int64_t sampled_keys = 4096;

/// The memory that a string and its header take. jemalloc has four size classes for each doubling.
std::uint64_t allocated_bytes(std::uint64_t length) {
  const std::uint64_t size = length + (length < 256 ? 4 : length < 65536 ? 6 : 10);
  const std::uint64_t step = std::max<std::uint64_t>(16, std::bit_floor(size - 1) / 4);
  return (size + step - 1) / step * step;
}

/// The memory that the version will take on each node, by the node's name.
std::map<std::string, double> estimated_bytes(VersionStore& store, const Manifest& manifest) {
  const redis::Client& client = store.client();
  const std::uint64_t overhead =
      entry_bytes + (manifest.ttl ? expiry_bytes : 0) + (client.is_cluster() ? cluster_bytes : 0);
  std::map<std::string, double> bytes;
  for (std::size_t id = 0; id < manifest.tables.size(); ++id) {
    const StoredTable& table = manifest.tables[id];
    TableKeys keys(store.prefix(), manifest, id);
    const std::size_t key_size = keys.key(table.keyed() ? INT64_MAX : table.keys()).size();
    const std::uint64_t value_size = std::min(table.rows, table.rows_per_key) * row_bytes(table);
    const double total = static_cast<double>(table.keys()) *
                         (allocated_bytes(value_size) + allocated_bytes(key_size) + overhead);
    const std::int64_t samples = client.is_cluster() ? std::min(table.keys(), sampled_keys) : 1;
    for (std::int64_t number = 0; number < samples; ++number) {
      bytes[client.name(client.owner_of(keys.key(number)))] += total / samples;
    }
  }
  return bytes;
}

}  // namespace

Health::Health(redis::Client& client) : nodes_(ask(client)) {}

Health::Nodes Health::ask(redis::Client& client) {
  Nodes nodes;
  for (const redis::Address& address : client.masters()) {
    std::optional<Node>& node = nodes[client.name(address)];
    const redis::Reply reply = client.ask(address, {"INFO"});
    std::map<std::string_view, std::string_view> fields;
    for (const std::string_view line : split(reply.text(), '\n')) {
      const std::size_t colon = line.find(':');
      fields[line.substr(0, colon)] = trimmed(line.substr(colon + 1));
    }
    const auto number = [&](std::string_view name) { return parse_unsigned(fields[name]); };
    const std::optional<std::uint64_t> evicted = number("evicted_keys");
    if (reply.is_error() || !evicted) continue;
    const std::uint64_t maxmemory = number("maxmemory").value_or(0);
    node = Node{std::string(fields["run_id"]),
                std::string(fields["maxmemory_policy"]),
                number("used_memory").value_or(0),
                maxmemory > 0 ? maxmemory : number("total_system_memory").value_or(0),
                maxmemory > 0 && fields["maxmemory_policy"] != "noeviction",
                *evicted};
  }
  return nodes;
}

void Health::require_room(VersionStore& store, const Manifest& manifest, double share) const {
  for (const auto& [name, bytes] : estimated_bytes(store, manifest)) {
    const auto found = nodes_.find(name);
    const Node node = found == nodes_.end() ? Node{} : found->second.value_or(Node{});
    const std::uint64_t needed = static_cast<std::uint64_t>(bytes * share) + reserve_bytes;
    const std::uint64_t free = node.limit_bytes - std::min(node.limit_bytes, node.used_bytes);
    if (node.limit_bytes == 0 || needed <= free) continue;
    throw limit_exceeded("not enough memory: the rows need about {}, and {} of {} is free",
                         human_bytes(needed), human_bytes(free), human_bytes(node.limit_bytes))
        .with_hint(node.may_evict ? formatted("Its policy {} would evict other keys to make room",
                                              printable(node.policy))
                                  : "")
        .with_hint("Prune old versions, raise maxmemory, or try --cast or --layout blocks")
        .in_file(name);
  }
}

std::vector<std::string> Health::notes() const {
  for (const auto& [name, node] : nodes_) {
    if (!node) {
      return {
          formatted("{} does not answer INFO, so its memory was not checked; every key was "
                    "counted instead",
                    name)};
    }
    if (node->may_evict) {
      return {
          formatted("{} has the eviction policy {}: once full, it may drop rows silently. "
                    "noeviction is safer",
                    name, printable(node->policy))};
    }
  }
  return {};
}

bool Health::check(redis::Client& client) const {
  const Nodes now = ask(client);
  bool proven = now.size() == nodes_.size();
  for (const auto& [name, node] : now) {
    const auto found = nodes_.find(name);
    const std::optional<Node> before = found == nodes_.end() ? std::nullopt : found->second;
    if (!node || !before || node->run_id != before->run_id) {
      proven = false;
    } else if (node->evicted_keys > before->evicted_keys) {
      throw data_loss("its memory is full, and it has evicted {} since the export began",
                      counted(node->evicted_keys - before->evicted_keys, "key"))
          .with_hint("Some may be the live version's: check it with `embeddings verify`")
          .in_file(name);
    }
  }
  return proven;
}

}  // namespace tensorgraft::embeddings
