// Finds the members of an archive that has lost its directory, from the header before each.

#include <algorithm>

#include "codec/zip.h"

namespace tensorgraft::zip {
namespace {

constexpr std::uint16_t descriptor_flag = 8;
constexpr std::uint64_t narrow_descriptor_bytes = 16;
constexpr std::uint64_t wide_descriptor_bytes = 24;
constexpr std::uint64_t search_step = 256 << 10;

/// Up to `size` bytes from `offset`: fewer where the archive ends.
std::string bytes_at(const SourceRange& archive, std::uint64_t offset, std::uint64_t size) {
  if (offset >= archive.size) return {};
  return archive.source->read_string(archive.offset + offset,
                                     std::min(size, archive.size - offset));
}

/// If a data descriptor follows `stored` bytes of data and states that size, copies its CRC and
/// sizes into `member`, and returns the offset after it.
std::optional<std::uint64_t> take_descriptor(const SourceRange& archive, std::uint64_t data,
                                             std::uint64_t stored, Member& member) {
  const std::string bytes = bytes_at(archive, data + stored, wide_descriptor_bytes);
  if (bytes.size() < narrow_descriptor_bytes || !bytes.starts_with(encoded(descriptor))) return {};
  const bool wide = bytes.size() == wide_descriptor_bytes &&
                    load<std::uint64_t>(&bytes[8]) == stored &&
                    (stored > 0 || load<std::uint64_t>(&bytes[16]) == 0);
  if (!wide && load<std::uint32_t>(&bytes[8]) != stored) return {};
  member.crc = load<std::uint32_t>(&bytes[4]);
  member.stored_size = stored;
  member.size = wide ? load<std::uint64_t>(&bytes[16]) : load<std::uint32_t>(&bytes[12]);
  return data + stored + (wide ? wide_descriptor_bytes : narrow_descriptor_bytes);
}

std::optional<std::uint64_t> search_descriptor(const SourceRange& archive, std::uint64_t data,
                                               Member& member) {
  const std::string signature = encoded(descriptor);
  for (std::uint64_t from = 0; data + from < archive.size; from += search_step) {
    const std::string bytes = bytes_at(archive, data + from, search_step + signature.size() - 1);
    for (std::size_t at = 0; (at = bytes.find(signature, at)) != std::string::npos; ++at) {
      if (const auto end = take_descriptor(archive, data, from + at, member)) return end;
    }
  }
  return {};
}

}  // namespace

std::string Reader::scan(const SizeOf& size_of) {
  for (std::uint64_t offset = 0;;) {
    const std::string header = bytes_at(archive_, offset, local_header_bytes);
    if (header.size() < local_header_bytes || !header.starts_with(encoded(local_header))) return {};
    const std::uint64_t name_bytes = load<std::uint16_t>(&header[26]);
    const std::uint64_t extra_bytes = load<std::uint16_t>(&header[28]);
    const std::uint64_t data = offset + local_header_bytes + name_bytes + extra_bytes;
    if (data > archive_.size) return {};
    Member member{.name = bytes_at(archive_, offset + local_header_bytes, name_bytes),
                  .flags = load<std::uint16_t>(&header[6]),
                  .method = load<std::uint16_t>(&header[8]),
                  .crc = load<std::uint32_t>(&header[14]),
                  .stored_size = load<std::uint32_t>(&header[18]),
                  .size = load<std::uint32_t>(&header[22]),
                  .header_offset = offset};
    member.apply_extra_fields(bytes_at(archive_, data - extra_bytes, extra_bytes));

    std::optional<std::uint64_t> end;
    if ((member.flags & descriptor_flag) == 0) {
      if (fits(data, member.stored_size, archive_.size)) end = data + member.stored_size;
    } else if (const auto size =
                   size_of && member.method == 0 ? size_of(*this, member.name) : std::nullopt) {
      end = take_descriptor(archive_, data, *size, member);
    } else {
      end = search_descriptor(archive_, data, member);
    }
    if (!end) return member.name;
    add(std::move(member));
    offset = *end;
  }
}

}  // namespace tensorgraft::zip
