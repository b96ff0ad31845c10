#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "codec/zip.h"

namespace tensorgraft::zip {
namespace {

/// Names are UTF-8, and the CRC follows the data in a descriptor.
constexpr std::uint16_t flags = 0x0808;
/// 1980-01-01, the earliest date: equal inputs give equal bytes.
constexpr std::uint32_t timestamp = 0x00210000;

std::string u16(std::uint64_t value) { return encoded(static_cast<std::uint16_t>(value)); }
std::string u32(std::uint64_t value) {
  return encoded(static_cast<std::uint32_t>(std::min<std::uint64_t>(value, see_zip64)));
}
std::string u64(std::uint64_t value) { return encoded(value); }

/// The fields that the local and the central header share, up to the CRC.
std::string common_fields(bool is_zip64) {
  return u16(is_zip64 ? 45 : 20) + u16(flags) + u16(0) + u32(timestamp);
}

}  // namespace

void Writer::reserve(std::size_t count) {
  members_.reserve(count);
  // A header, the bytes and a descriptor for each, and the directory. Exact room for each of many
  // archives in one file would copy the segments again and again.
  if (start_ == 0) out_.reserve((3 * count) + 1);
}

void Writer::add(std::string name, std::uint64_t size, const std::function<CrcOf()>& append) {
  if (!is_utf8(name) || name.find('\0') != std::string::npos) {
    throw invalid_argument("a zip archive cannot hold the name {}. Rename it with --move or --sub",
                           in_quotes(name));
  }
  const std::uint64_t offset = out_.size() - start_;
  const bool is_zip64 = size >= see_zip64;
  std::string extra = is_zip64 ? u16(1) + u16(16) + u64(0) + u64(0) : "";
  if (alignment_ > 1) {
    const std::uint64_t start = offset + local_header_bytes + name.size() + extra.size() + 4;
    const std::uint64_t padding = (alignment_ - (start % alignment_)) % alignment_;
    extra += "FB" + u16(padding) + std::string(padding, 'Z');
  }
  const std::string sizes = u32(is_zip64 ? see_zip64 : 0);
  out_.add_literal(u32(local_header) + common_fields(is_zip64) + u32(0) + sizes + sizes +
                   u16(name.size()) + u16(extra.size()) + name + extra);
  CrcOf crc = append();
  out_.add_computed(is_zip64 ? 24 : 16, [crc, size, is_zip64] {
    const std::string field = is_zip64 ? u64(size) : u32(size);
    return u32(descriptor) + u32(crc()) + field + field;
  });
  members_.push_back({std::move(name), size, offset, std::move(crc)});
}

void Writer::add(std::string name, std::string bytes) {
  const std::uint32_t crc = crc_of(CrcKind::crc32, bytes_of(bytes));
  add(std::move(name), bytes.size(), [&]() -> CrcOf {
    out_.add_literal(std::move(bytes));
    return [crc] { return crc; };
  });
}

void Writer::finish(const std::string& comment) {
  const std::uint64_t offset = out_.size() - start_;
  const std::uint64_t size = directory_of(members_, offset).size();
  out_.add_computed(
      size, [members = std::move(members_), offset] { return directory_of(members, offset); });
  out_.add_literal(u16(comment.size()) + comment);
}

std::string Writer::directory_of(const std::vector<Written>& members, std::uint64_t offset) {
  std::string bytes;
  for (const Written& member : members) {
    std::string extra;
    for (const std::uint64_t value : {member.size, member.size, member.header_offset}) {
      if (value >= see_zip64) extra += u64(value);
    }
    if (!extra.empty()) extra.insert(0, u16(1) + u16(extra.size()));
    bytes += u32(central_header) + u16(45) + common_fields(!extra.empty()) + u32(member.crc());
    bytes += u32(member.size) + u32(member.size) + u16(member.name.size()) + u16(extra.size());
    bytes += std::string(10, '\0') + u32(member.header_offset) + member.name + extra;
  }
  const std::uint64_t size = bytes.size();
  const std::string count = u16(std::min<std::uint64_t>(members.size(), 0xffff));
  if (members.size() >= 0xffff || offset + size >= see_zip64) {
    bytes += u32(end_record64) + u64(44) + u16(45) + u16(45) + u64(0);
    bytes += u64(members.size()) + u64(members.size()) + u64(size) + u64(offset);
    bytes += u32(end_locator64) + u32(0) + u64(offset + size) + u32(1);
  }
  return bytes + u32(end_record) + u32(0) + count + count + u32(size) + u32(offset);
}

}  // namespace tensorgraft::zip
