#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensorgraft::redis {

struct Address {
  std::string host;
  std::uint16_t port = 6379;

  /// "host:port"
  std::string text() const;
  bool operator==(const Address&) const = default;
};

/// Empty unless `text` is a number from 1 to 65535.
std::optional<std::uint16_t> parse_port(std::string_view text);

struct Url {
  Address address;
  bool tls = false;
  std::string user;
  std::string password;
  std::uint64_t database = 0;

  /// Throws invalid_argument, quoting none of the text: any of it may be a misplaced password.
  static Url parse(std::string_view text);

  /// For messages, so without user and password.
  std::string shown() const { return shown(address); }
  /// The same for another node of its cluster.
  std::string shown(const Address& node) const;
};

bool has_redis_scheme(std::string_view text);

/// Whether a destination was meant as a server, even if mistyped, rather than as a folder.
bool looks_like_server(std::string_view destination);

}  // namespace tensorgraft::redis
