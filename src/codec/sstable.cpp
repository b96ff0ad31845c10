#include "codec/sstable.h"

#include <snappy.h>

#include <algorithm>
#include <bit>

#include "base/errors.h"
#include "base/limits.h"
#include "io/cursor.h"
#include "kernels/crc.h"

namespace tensorgraft::sstable {
namespace {

constexpr std::uint64_t magic = 0xdb4775248b80fb57;
constexpr std::uint64_t footer_bytes = 48;
/// After each block: its type and its masked CRC.
constexpr std::uint64_t trailer_bytes = 5;
constexpr std::uint32_t mask_delta = 0xa282ead8;
constexpr std::size_t written_block_bytes = 256 << 10;
/// A larger block holds a V1 tensor, and is left in the file.
constexpr std::uint64_t loaded_block_bytes = 1 << 20;

enum BlockType : std::uint8_t { raw = 0, snappy_compressed = 1 };

BlockHandle read_handle(Cursor& cursor) { return {cursor.varint(), cursor.varint()}; }

std::string uncompress(std::string_view bytes) {
  std::string plain;
  // Validating first means that the claimed length is real before it is allocated.
  if (!snappy::IsValidCompressedBuffer(bytes.data(), bytes.size()) ||
      !snappy::Uncompress(bytes.data(), bytes.size(), &plain)) {
    throw data_loss("a snappy block of the table is damaged");
  }
  return plain;
}

/// Calls `visit(key, cursor, value_size)`, which takes or skips the value, until it returns false.
template <typename Visit>
void walk(SourceRange block, const Visit& visit) {
  if (block.size < 4) throw data_loss("a block of the table is too short");
  const std::string count = block.source->read_string(block.offset + block.size - 4, 4);
  const std::uint64_t restart_bytes = 4 * (std::uint64_t{load<std::uint32_t>(count.data())} + 1);
  if (restart_bytes > block.size) throw data_loss("a block of the table is malformed");
  block.size -= restart_bytes;

  std::string key;
  std::uint64_t key_bytes_left = limits::key_expansion * block.size;
  for (Cursor cursor(std::move(block)); cursor.remaining() > 0;) {
    const std::uint64_t shared = cursor.varint();
    const std::uint64_t fresh = cursor.varint();
    const std::uint64_t value_size = cursor.varint();
    if (shared > key.size()) throw data_loss("a key of the table is malformed");
    key.resize(shared);
    key += cursor.take(fresh);
    if (key.size() > key_bytes_left) throw limit_exceeded("the table's keys expand too far");
    key_bytes_left -= key.size();
    if (!visit(key, cursor, value_size)) return;
  }
}

}  // namespace

std::uint32_t mask_crc(std::uint32_t crc) { return std::rotr(crc, 15) + mask_delta; }

std::uint32_t unmask_crc(std::uint32_t masked) { return std::rotl(masked - mask_delta, 15); }

bool has_footer(const Source& source) {
  return source.size() >= footer_bytes &&
         source.read_string(source.size() - 8, 8) == encoded(magic);
}

Reader::Reader(SourcePtr source) : source_(std::move(source)) {
  within_file(source_->name(), [&] {
    if (!has_footer(*source_)) {
      throw data_loss(
          "the file is truncated or damaged: its {} bytes do not end in a table's "
          "footer. Copy or download it again",
          source_->size());
    }
    Cursor footer({source_, source_->size() - footer_bytes, footer_bytes});
    read_handle(footer);  // The metaindex, which TensorFlow leaves empty.
    walk(open_block(read_handle(footer)),
         [&](const std::string& key, Cursor& cursor, std::uint64_t size) {
           Cursor value(cursor.range(size));
           blocks_.emplace_back(key, read_handle(value));
           return true;
         });
  });
}

void Reader::for_each(
    const std::function<void(std::string_view key, std::string_view value)>& visit) const {
  std::optional<std::string> previous;
  for (const auto& [bound, handle] : blocks_) {
    walk(open_block(handle), [&](const std::string& key, Cursor& cursor, std::uint64_t size) {
      if (previous && key <= *previous) throw data_loss("the table's keys are out of order");
      previous = key;
      visit(key, cursor.take(size));
      return true;
    });
  }
}

std::optional<SourceRange> Reader::find(std::string_view key) const {
  const auto block =
      std::ranges::partition_point(blocks_, [&](const auto& other) { return other.first < key; });
  std::optional<SourceRange> found;
  if (block == blocks_.end()) return found;
  walk(open_block(block->second),
       [&](const std::string& other, Cursor& cursor, std::uint64_t size) {
         SourceRange value = cursor.range(size);
         if (other == key) found = std::move(value);
         return other < key;
       });
  return found;
}

SourceRange Reader::open_block(BlockHandle handle) const {
  if (!fits(handle.offset, handle.size, source_->size() - trailer_bytes)) {
    throw data_loss("the table is damaged: a block lies outside the file");
  }
  const std::string trailer = source_->read_string(handle.offset + handle.size, trailer_bytes);
  const bool loaded = handle.size <= loaded_block_bytes || trailer[0] != raw;

  std::string bytes;
  std::uint32_t crc = 0;
  const std::uint64_t step = loaded ? handle.size : loaded_block_bytes;
  for (std::uint64_t at = 0; at < handle.size; at += step) {
    bytes = source_->read_string(handle.offset + at, std::min(step, handle.size - at));
    crc = crc_of(CrcKind::crc32c, bytes_of(bytes), crc);
  }
  crc = crc_of(CrcKind::crc32c, bytes_of(trailer).first(1), crc);
  if (mask_crc(crc) != load<std::uint32_t>(&trailer[1])) {
    throw data_loss("checksum mismatch: a block of the table is damaged. Copy or download it again")
        .in_file(source_->name())
        .at_offset(handle.offset);
  }

  if (!loaded) return {source_, handle.offset, handle.size};
  if (trailer[0] == snappy_compressed) {
    bytes = uncompress(bytes);
  } else if (trailer[0] != raw) {
    throw unimplemented("a block of the table has the unknown compression {}", trailer[0] & 0xff);
  }
  return memory_range(source_->name(), std::move(bytes));
}

void Writer::Block::add(std::string_view key, std::string_view value) {
  std::size_t shared = 0;
  if (count_ % restart_interval_ != 0) {
    shared = std::ranges::mismatch(key, last_key_).in1 - key.begin();
  } else if (count_ > 0) {
    restarts_ += encoded(static_cast<std::uint32_t>(entries_.size()));
  }
  ++count_;
  for (const std::size_t number : {shared, key.size() - shared, value.size()}) {
    entries_ += encoded_varint(number);
  }
  entries_.append(key.substr(shared)).append(value);
  last_key_ = key;
}

std::string Writer::Block::finish() const {
  return entries_ + restarts_ + encoded(static_cast<std::uint32_t>(restarts_.size() / 4));
}

void Writer::add(std::string_view key, std::string_view value) {
  data_.add(key, value);
  if (data_.size() >= written_block_bytes) end_data_block();
}

std::string Writer::finish() {
  if (data_.size() > 0) end_data_block();
  std::string footer = append(Block(1));
  footer += append(index_);
  footer.resize(footer_bytes - sizeof magic);
  return std::move(file_.append(footer).append(encoded(magic)));
}

std::string Writer::append(const Block& block) {
  std::string bytes = block.finish();
  std::string handle = encoded_varint(file_.size()) + encoded_varint(bytes.size());
  bytes += static_cast<char>(raw);
  file_.append(bytes).append(encoded(mask_crc(crc_of(CrcKind::crc32c, bytes_of(bytes)))));
  return handle;
}

void Writer::end_data_block() {
  index_.add(data_.last_key(), append(data_));
  data_ = Block(16);
}

}  // namespace tensorgraft::sstable
