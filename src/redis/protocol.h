#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct redisReader;  // NOLINT(readability-identifier-naming): hiredis's.

// RESP 2, which every Redis and Valkey speaks.

namespace tensorgraft::redis {

using Words = std::initializer_list<std::string_view>;

inline constexpr std::size_t slot_count = 16384;

/// The hash slot of a key in a cluster.
std::uint16_t slot_of(std::string_view key);

/// Commands as they go over the wire. The second word of each is the key that routes it.
class Commands {
 public:
  Commands() = default;
  Commands(Words words) { add(words); }

  void add(Words words);
  /// Starts a command. The caller then calls word() once for each of its `arguments`.
  void begin(std::string_view name, std::size_t arguments);
  void word(std::string_view text);
  void reserve(std::size_t bytes) { bytes_.reserve(bytes); }

  std::size_t size() const { return commands_.size(); }
  std::string_view bytes(std::size_t index) const;
  std::string_view key(std::size_t index) const;

 private:
  struct Command {
    std::size_t start;
    std::size_t key_start = 0;
    std::size_t key_size = 0;
  };

  void header(char mark, std::size_t number);

  std::string bytes_;
  std::vector<Command> commands_;
};

/// A server's reply. The accessors throw when it has a type other than the one asked for.
class Reply {
 public:
  bool is_nil() const { return type_ == Type::nil; }
  bool is_error() const { return type_ == Type::error; }
  /// An error's first word, such as "MOVED". Empty for other replies.
  std::string_view error_code() const;

  /// The text of a string, a status or an error.
  const std::string& text() const;
  std::int64_t integer() const;
  /// The items of an array. Throws if there are fewer than `least`.
  const std::vector<Reply>& items(std::size_t least = 0) const;

 private:
  friend class ReplyParser;
  enum class Type : std::uint8_t { nil, text, error, integer, array };

  Type type_ = Type::nil;
  std::int64_t integer_ = 0;
  std::string text_;
  std::vector<Reply> items_;
};

class ReplyParser {
 public:
  ReplyParser();

  /// Appends the replies that `bytes` complete. Throws when they are not RESP.
  void feed(std::string_view bytes, std::vector<Reply>& replies);

 private:
  static Reply convert(const void* parsed);

  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
};

}  // namespace tensorgraft::redis
