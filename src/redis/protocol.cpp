// The one file that includes hiredis. Only its parser is used: Debian 12's has no TLS.

#include "redis/protocol.h"

#include <hiredis/hiredis.h>

#include <array>
#include <charconv>
#include <new>
#include <span>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft::redis {
namespace {

/// CRC-16/XMODEM
constexpr std::array<std::uint16_t, 256> crc16_table = [] {
  std::array<std::uint16_t, 256> table{};
  for (unsigned byte = 0; byte < table.size(); ++byte) {
    unsigned crc = byte << 8;
    for (int bit = 0; bit < 8; ++bit) crc = (crc << 1) ^ ((crc & 0x8000) != 0 ? 0x1021 : 0);
    table[byte] = static_cast<std::uint16_t>(crc);
  }
  return table;
}();

Error unexpected(std::string_view wanted) {
  return io_error("the server's answer is not {}, as Redis's would be", wanted);
}

}  // namespace

std::uint16_t slot_of(std::string_view key) {
  if (const std::size_t open = key.find('{'); open != std::string_view::npos) {
    const std::size_t close = key.find('}', open);
    if (close != std::string_view::npos && close > open + 1) {
      key = key.substr(open + 1, close - open - 1);
    }
  }
  std::uint16_t crc = 0;
  for (const unsigned char byte : key) crc = (crc << 8) ^ crc16_table[(crc >> 8) ^ byte];
  return crc % slot_count;
}

void Commands::add(Words words) {
  begin(*words.begin(), words.size() - 1);
  for (const std::string_view text : std::span(words).subspan(1)) word(text);
}

void Commands::begin(std::string_view name, std::size_t arguments) {
  const std::size_t start = bytes_.size();
  header('*', arguments + 1);
  header('$', name.size());
  bytes_.append(name).append("\r\n");
  commands_.push_back({start});
}

void Commands::word(std::string_view text) {
  header('$', text.size());
  if (Command& command = commands_.back(); command.key_start == 0) {
    command.key_start = bytes_.size();
    command.key_size = text.size();
  }
  bytes_.append(text).append("\r\n");
}

void Commands::header(char mark, std::size_t number) {
  std::array<char, 24> line{mark};
  char* end = std::to_chars(&line[1], &line[22], number).ptr;
  *end++ = '\r';
  *end++ = '\n';
  bytes_.append(line.data(), end - line.data());
}

std::string_view Commands::bytes(std::size_t index) const {
  const std::size_t end = index + 1 < size() ? commands_[index + 1].start : bytes_.size();
  return std::string_view(bytes_).substr(0, end).substr(commands_[index].start);
}

std::string_view Commands::key(std::size_t index) const {
  return std::string_view(bytes_).substr(commands_[index].key_start, commands_[index].key_size);
}

std::string_view Reply::error_code() const {
  return is_error() ? std::string_view(text_).substr(0, text_.find(' ')) : "";
}

const std::string& Reply::text() const {
  if (type_ != Type::text && type_ != Type::error) throw unexpected("a string");
  return text_;
}

std::int64_t Reply::integer() const {
  if (type_ != Type::integer) throw unexpected("a number");
  return integer_;
}

const std::vector<Reply>& Reply::items(std::size_t least) const {
  if (type_ != Type::array || items_.size() < least) throw unexpected("a full list");
  return items_;
}

ReplyParser::ReplyParser() : reader_(redisReaderCreate(), redisReaderFree) {
  if (!reader_) throw std::bad_alloc();
  reader_->maxbuf = 0;  // Keep the buffer between replies.
}

void ReplyParser::feed(std::string_view bytes, std::vector<Reply>& replies) {
  int status = redisReaderFeed(reader_.get(), bytes.data(), bytes.size());
  while (status == REDIS_OK) {
    void* parsed = nullptr;
    status = redisReaderGetReply(reader_.get(), &parsed);
    if (parsed == nullptr) break;
    const std::unique_ptr<void, void (*)(void*)> owner(parsed, freeReplyObject);
    replies.push_back(convert(parsed));
  }
  if (status != REDIS_OK) {
    throw io_error("the server does not answer as Redis does ({}). Check the port and the scheme",
                   printable(reader_->errstr));
  }
}

Reply ReplyParser::convert(const void* parsed) {
  const auto& from = *static_cast<const redisReply*>(parsed);
  Reply reply;
  switch (from.type) {
    case REDIS_REPLY_NIL: break;
    case REDIS_REPLY_INTEGER:
      reply.type_ = Reply::Type::integer;
      reply.integer_ = from.integer;
      break;
    case REDIS_REPLY_STRING:
    case REDIS_REPLY_STATUS:
    case REDIS_REPLY_ERROR:
      reply.type_ = from.type == REDIS_REPLY_ERROR ? Reply::Type::error : Reply::Type::text;
      reply.text_.assign(from.str, from.len);
      break;
    case REDIS_REPLY_ARRAY:
      reply.type_ = Reply::Type::array;
      reply.items_.reserve(from.elements);
      for (const redisReply* item : std::span(from.element, from.elements)) {
        reply.items_.push_back(convert(item));
      }
      break;
    default: throw unexpected("RESP 2");
  }
  return reply;
}

}  // namespace tensorgraft::redis
