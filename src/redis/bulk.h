#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "redis/client.h"

// Commands for many keys at once, and walks over all keys.

namespace tensorgraft::redis {

/// Gives key or value `i`. The view need last only until the next call.
using TextAt = std::function<std::string_view(std::size_t i)>;
using ValueTaker = std::function<void(std::size_t i, std::string_view value)>;

/// Adds as few commands `name`, such as MGET, as the server takes for `count` keys.
void add_for_keys(Commands& commands, const Client& client, std::string_view name,
                  std::size_t count, const TextAt& key);
/// Calls `take` for each key that has a value in the replies to such MGETs.
void take_values(std::span<const Reply> replies, std::size_t count, const ValueTaker& take);

/// Each returns how many of the keys were there.
std::int64_t count_keys(Client& client, std::size_t count, const TextAt& key);
std::int64_t delete_keys(Client& client, std::size_t count, const TextAt& key);

/// `life` is the time to live of the keys.
void set_values(Client& client, std::size_t count, const TextAt& key, const TextAt& value,
                std::optional<std::chrono::seconds> life);

/// Hands `take` the keys that begin with `start`, page by page. May give a key twice.
void scan(Client& client, std::string_view start,
          const std::function<void(std::span<const Reply>)>& take);

/// Repeats `steps` until no connection breaks meanwhile, or throws. A restart of a server makes a
/// scan miss keys, and brings back those that were deleted since its last snapshot.
void repeat_until_unbroken(Client& client, const std::function<void()>& steps);

}  // namespace tensorgraft::redis
