#include "redis/bulk.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft::redis {
namespace {

constexpr std::string_view scan_page = "2000";
constexpr int most_walks = 8;
constexpr std::size_t framing_bytes = 64;
/// MSET copies a value of this size once more than SET does.
constexpr std::size_t large_value_bytes = 16 << 10;

/// A few hundred keys amortise the cost of a command, and block other clients only briefly.
std::size_t keys_per_command(const Client& client) { return client.is_cluster() ? 1 : 256; }

std::int64_t sum_for_keys(Client& client, std::string_view name, std::size_t count,
                          const TextAt& key) {
  Commands commands;
  add_for_keys(commands, client, name, count, key);
  std::int64_t sum = 0;
  for (const Reply& reply : client.run(commands)) sum += reply.integer();
  return sum;
}

std::string glob_escaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (contains("*?[]\\", {&c, 1})) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

}  // namespace

void add_for_keys(Commands& commands, const Client& client, std::string_view name,
                  std::size_t count, const TextAt& key) {
  const std::size_t group = keys_per_command(client);
  for (std::size_t i = 0; i < count; ++i) {
    if (i % group == 0) commands.begin(name, std::min(group, count - i));
    commands.word(key(i));
  }
}

void take_values(std::span<const Reply> replies, std::size_t count, const ValueTaker& take) {
  std::size_t answered = 0;
  for (const Reply& reply : replies) answered += reply.items().size();
  if (answered != count) throw io_error("the server gave {} values for {} keys", answered, count);
  std::size_t i = 0;
  for (const Reply& reply : replies) {
    for (const Reply& value : reply.items()) {
      if (!value.is_nil()) take(i, value.text());
      ++i;
    }
  }
}

std::int64_t count_keys(Client& client, std::size_t count, const TextAt& key) {
  return sum_for_keys(client, "EXISTS", count, key);
}

std::int64_t delete_keys(Client& client, std::size_t count, const TextAt& key) {
  return sum_for_keys(client, "DEL", count, key);
}

void set_values(Client& client, std::size_t count, const TextAt& key, const TextAt& value,
                std::optional<std::chrono::seconds> life) {
  if (count == 0) return;
  Commands commands;
  const std::size_t size = value(0).size();
  commands.reserve(count * (size + key(0).size() + framing_bytes));
  const std::string seconds = life ? std::to_string(life->count()) : "";
  // MSET takes no expiry.
  const std::size_t group = life || size >= large_value_bytes ? 1 : keys_per_command(client);
  for (std::size_t i = 0; i < count; ++i) {
    if (group == 1) {
      commands.begin("SET", life ? 4 : 2);
    } else if (i % group == 0) {
      commands.begin("MSET", 2 * std::min(group, count - i));
    }
    commands.word(key(i));
    commands.word(value(i));
    if (!life) continue;
    commands.word("EX");
    commands.word(seconds);
  }
  for (const Reply& reply : client.run(commands)) {
    if (reply.text() != "OK")
      throw io_error("the server answered a write with {}", in_quotes(reply.text().substr(0, 100)));
  }
}

void scan(Client& client, std::string_view start,
          const std::function<void(std::span<const Reply>)>& take) {
  const std::string pattern = glob_escaped(start) + "*";
  for (const Address& node : client.masters()) {
    for (std::string cursor = "0";;) {
      const Reply page = client.ask(node, {"SCAN", cursor, "MATCH", pattern, "COUNT", scan_page});
      if (page.is_error()) throw client.refusal(page);
      cursor = page.items(2)[0].text();
      take(page.items()[1].items());
      if (cursor == "0") break;
    }
  }
}

void repeat_until_unbroken(Client& client, const std::function<void()>& steps) {
  for (int attempt = 0; attempt < most_walks; ++attempt) {
    const std::uint64_t before = client.lost_connections();
    steps();
    if (client.lost_connections() == before) return;
  }
  throw io_error("the connection broke in each of {} walks over the keys", most_walks)
      .in_file(client.name());
}

}  // namespace tensorgraft::redis
