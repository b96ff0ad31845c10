#include <algorithm>

#include "base/buffers.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/inflate.h"
#include "codec/inflated_source.h"
#include "codec/zip.h"
#include "io/cursor.h"
#include "io/framed_source.h"

namespace tensorgraft::zip {
namespace {

constexpr std::uint64_t end_record_bytes = 22;
constexpr std::uint64_t locator_bytes = 20;
/// The most members to reserve memory for, since the end record's count is not yet checked.
constexpr std::uint64_t most_reserved = 1 << 21;
constexpr std::uint16_t stored = 0;
constexpr std::uint16_t deflated = 8;
constexpr std::uint16_t encrypted_flag = 1;
/// The longest extra field in torch's local headers: its padding and its zip64 field.
constexpr std::uint64_t usual_extra_bytes = 128;

SourceRange part_of(const SourceRange& archive, std::uint64_t offset, std::uint64_t size) {
  if (!fits(offset, size, archive.size)) {
    throw data_loss("the zip archive is damaged: it refers to bytes past its end");
  }
  return {archive.source, archive.offset + offset, size};
}

void expect(Cursor& cursor, Signature signature) {
  if (cursor.fixed<std::uint32_t>() == signature) return;
  throw data_loss("the zip archive is damaged: a header is not where it should be")
      .at_offset(cursor.position() - 4);
}

/// Only a comment may follow the end record, and there seldom is one.
std::uint64_t find_end_record(const SourceRange& archive) {
  for (const std::uint64_t most : {end_record_bytes, end_record_bytes + longest_comment}) {
    const std::uint64_t start = archive.size - std::min(most, archive.size);
    const std::string tail =
        archive.source->read_string(archive.offset + start, archive.size - start);
    for (std::size_t end = tail.size(); end >= end_record_bytes; --end) {
      if (load<std::uint32_t>(&tail[end - end_record_bytes]) == end_record &&
          load<std::uint16_t>(&tail[end - 2]) <= tail.size() - end) {
        return start + end - end_record_bytes;
      }
    }
  }
  throw data_loss(
      "the file is truncated or damaged: its {} start as a zip archive but do not end "
      "in its directory. Copy or download it again",
      counted(archive.size, "byte"));
}

struct Directory {
  std::uint64_t count;
  std::uint64_t size;
  std::uint64_t offset;
  bool is_zip64 = false;
};

Directory find_directory(const SourceRange& archive) {
  const std::uint64_t end = find_end_record(archive);
  if (end >= locator_bytes) {
    Cursor locator(part_of(archive, end - locator_bytes, locator_bytes));
    if (locator.fixed<std::uint32_t>() == end_locator64) {
      locator.skip(4);
      Cursor record(part_of(archive, locator.fixed<std::uint64_t>(), 56));
      expect(record, end_record64);
      record.skip(28);
      return {record.fixed<std::uint64_t>(), record.fixed<std::uint64_t>(),
              record.fixed<std::uint64_t>(), true};
    }
  }
  Cursor record(part_of(archive, end + 10, 10));
  return {record.fixed<std::uint16_t>(), record.fixed<std::uint32_t>(),
          record.fixed<std::uint32_t>()};
}

Member read_member(Cursor& cursor) {
  expect(cursor, central_header);
  Member member{};
  cursor.skip(4);
  member.flags = cursor.fixed<std::uint16_t>();
  member.method = cursor.fixed<std::uint16_t>();
  cursor.skip(4);
  member.crc = cursor.fixed<std::uint32_t>();
  member.stored_size = cursor.fixed<std::uint32_t>();
  member.size = cursor.fixed<std::uint32_t>();
  const auto name_bytes = cursor.fixed<std::uint16_t>();
  const auto extra_bytes = cursor.fixed<std::uint16_t>();
  const auto comment_bytes = cursor.fixed<std::uint16_t>();
  cursor.skip(8);
  member.header_offset = cursor.fixed<std::uint32_t>();
  member.name = cursor.take(name_bytes);
  member.apply_extra_fields(cursor.take(extra_bytes));
  cursor.skip(comment_bytes);
  return member;
}

/// Reads and checks the local header, at which the cursor stands.
SourceRange data_of(const SourceRange& archive, const Member& member, Cursor& header) {
  expect(header, local_header);
  header.skip(22);
  const std::uint64_t name_bytes = header.fixed<std::uint16_t>();
  const std::uint64_t extra_bytes = header.fixed<std::uint16_t>();
  const SourceRange data =
      part_of(archive, member.header_offset + local_header_bytes + name_bytes + extra_bytes,
              member.stored_size);
  // No checksum covers the directory, so only the local header can confirm a member's name.
  if (name_bytes != member.name.size() || header.take(name_bytes) != member.name ||
      (member.method == stored ? member.size != data.size
                               : member.size / limits::deflate_ratio > data.size)) {
    throw data_loss("the zip archive is damaged: its headers disagree on {}",
                    in_quotes(member.name));
  }
  return data;
}

SourceRange data_of(const SourceRange& archive, const Member& member) {
  Cursor header(part_of(archive, member.header_offset, local_header_bytes + member.name.size()));
  return data_of(archive, member, header);
}

void require_readable(const Member& member) {
  if ((member.flags & encrypted_flag) == 0 &&
      (member.method == stored || member.method == deflated))
    return;
  throw unimplemented(
      "the zip member {} is encrypted, or compressed by another method than "
      "deflate. Unpack it and zip it again",
      in_quotes(member.name));
}

std::optional<Checksum> checksum_of(const Member& member) {
  if (member.crc == 0) return std::nullopt;
  return Checksum{CrcKind::crc32, member.crc};
}

bool is_ignored(std::string_view name) {
  return name.ends_with('/') || name.starts_with("__MACOSX/") || name == ".DS_Store" ||
         name.ends_with("/.DS_Store");
}

}  // namespace

bool starts_like_zip(std::string_view head) {
  return head.starts_with(encoded(local_header)) || head.starts_with(encoded(end_record));
}

std::string_view first_member_name(std::string_view head) {
  if (head.size() < local_header_bytes || !head.starts_with(encoded(local_header))) return {};
  return head.substr(local_header_bytes, load<std::uint16_t>(&head[26]));
}

/// The zip64 field lists just the values that did not fit.
void Member::apply_extra_fields(std::string_view fields) {
  while (fields.size() >= 4) {
    std::string_view field = fields.substr(4, load<std::uint16_t>(&fields[2]));
    const bool is_zip64 = load<std::uint16_t>(fields.data()) == 1;
    fields.remove_prefix(4 + field.size());
    for (std::uint64_t* value : {&size, &stored_size, &header_offset}) {
      if (!is_zip64 || *value != see_zip64 || field.size() < 8) continue;
      *value = load<std::uint64_t>(field.data());
      field.remove_prefix(8);
    }
  }
}

Reader::Reader(SourceRange archive, Damage& damage, const SizeOf& size_of)
    : archive_(std::move(archive)) {
  try {
    read_directory();
    has_directory_ = true;
  } catch (Error& error) {
    if (!is_damage(error)) throw;
    members_.clear();
    const std::string cut = scan(size_of);
    if (!cut.empty()) error.with_hint("It breaks off in the member " + in_quotes(cut));
    damage.add(error.in_file(archive_.source->name()));
  }
  for (const Member& member : members_) {
    if (member.crc == 0 && member.size > 0) damage.note_unchecked_values();
  }
}

void Reader::add(Member member) {
  if (!is_ignored(member.name)) members_.push_back(std::move(member));
}

void Reader::read_directory() {
  const Directory directory = find_directory(archive_);
  Cursor cursor(part_of(archive_, directory.offset, directory.size));
  reserve_large(members_, std::min({directory.count, directory.size / 46, most_reserved}));
  std::uint64_t count = 0;
  for (; cursor.remaining() > 0; ++count) {
    add(read_member(cursor));
  }
  // Some writers let the 16-bit count wrap around.
  if ((directory.is_zip64 ? count : count & 0xffff) != directory.count) {
    throw data_loss("the zip archive is damaged: it lists {} of its {} members", count,
                    directory.count);
  }
}

std::string Reader::comment() const {
  if (!has_directory_) return {};
  const std::uint64_t start = find_end_record(archive_) + end_record_bytes - 2;
  Cursor cursor(part_of(archive_, start, archive_.size - start));
  return std::string(cursor.take(cursor.fixed<std::uint16_t>()));
}

SourceRange Reader::locate(const Member& member) const {
  // Reading through a member this small is cheaper than a system call for the next header.
  constexpr std::uint64_t tiny_bytes = 2048;
  if (member.stored_size > tiny_bytes || archive_.source->is_remote())
    return data_of(archive_, member);
  const std::uint64_t start =
      part_of(archive_, member.header_offset, local_header_bytes + member.name.size()).offset;
  if (headers_ && headers_->position() <= start) {
    headers_->skip(start - headers_->position());
  } else {
    headers_.emplace(part_of(archive_, member.header_offset, archive_.size - member.header_offset));
  }
  return data_of(archive_, member, *headers_);
}

SourcePtr Reader::open(const Member& member) const {
  return open(member, formatted("{}/{}", archive_.source->name(), member.name));
}

SourcePtr Reader::open(const Member& member, std::string name) const {
  require_readable(member);
  const SourceRange data = locate(member);
  const std::optional<std::uint32_t> crc =
      member.crc == 0 ? std::nullopt : std::optional(member.crc);
  if (member.method == stored) return member_source(std::move(name), data, crc);
  if (!cache_) cache_ = std::make_shared<InflateCache>();
  return inflated_member(std::move(name), data, member.size, crc, cache_);
}

Extent Reader::extent(const Member& member) const {
  require_readable(member);
  const SourceRange data = locate(member);
  Extent extent{{data.source, data.offset, member.size}, {}, checksum_of(member)};
  if (member.method == deflated)
    extent.decoder = [data] { return std::make_unique<Inflater>(data, Wrapping::raw); };
  return extent;
}

Extent Reader::deferred_extent(const Member& member) const {
  const bool is_plain = (member.flags & encrypted_flag) == 0 && member.method == stored;
  const bool seeks_slowly = archive_.source->is_remote() || archive_.source->is_compressed();
  if (!seeks_slowly || !has_directory_ || !is_plain) return extent(member);
  SourceRange frame = part_of(archive_, member.header_offset, member.size);
  frame.size = std::min(member.size + local_header_bytes + member.name.size() + usual_extra_bytes,
                        archive_.size - member.header_offset);
  const auto locate = [archive = archive_, member] { return data_of(archive, member).offset; };
  return {{framed_source(frame, member.size, locate), 0, member.size}, {}, checksum_of(member)};
}

std::string Reader::read(const Member& member) const {
  std::string bytes = peek(member, member.size);
  if (member.crc != 0 && crc_of(CrcKind::crc32, bytes_of(bytes)) != member.crc) {
    throw data_loss("checksum mismatch: the zip member {} is damaged. Copy or download it again",
                    in_quotes(member.name));
  }
  return bytes;
}

std::string Reader::peek(const Member& member, std::uint64_t size) const {
  const Extent whole = extent(member);
  size = std::min(size, member.size);
  if (!whole.decoder) return whole.range.source->read_string(whole.range.offset, size);
  if (size > limits::inflation(std::min(archive_.size, archive_.source->outermost().size())) ||
      size > limits::document_bytes) {
    throw limit_exceeded("the zip member {} inflates to {} bytes, which would have to be in memory",
                         in_quotes(member.name), size);
  }
  std::string bytes(size, '\0');
  whole.decoder()->next(mutable_bytes_of(bytes));
  return bytes;
}

}  // namespace tensorgraft::zip
