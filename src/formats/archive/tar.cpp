#include "formats/archive/tar.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "io/framed_source.h"

namespace tensorgraft::archive {
namespace {

constexpr std::uint64_t block_bytes = 512;
/// Of a long name, or of pax records, which may hold extended attributes.
constexpr std::uint64_t longest_extension = 1 << 20;

Error damaged_tar(std::string_view what) {
  return data_loss("the tar archive is damaged: {}. Copy or download it again", what);
}

std::string_view until_nul(std::string_view field) { return field.substr(0, field.find('\0')); }

/// Octal text, or, after a byte of 0x80, GNU's big-endian binary.
std::optional<std::uint64_t> number_in(std::string_view field) {
  if (field.starts_with(std::string_view("\x80\0\0\0", 4)) && field.size() == 12)
    return __builtin_bswap64(load<std::uint64_t>(&field[4]));
  const std::string_view digits = trimmed(until_nul(field));
  const char* const end = digits.data() + digits.size();
  std::uint64_t value = 0;
  return std::from_chars(digits.data(), end, value, 8).ptr == end ? std::optional(value)
                                                                  : std::nullopt;
}

/// What pax records and GNU's long names say of the member that follows them.
struct ExtendedHeader {
  std::optional<std::string> name;
  std::optional<std::string> target;
  std::optional<std::uint64_t> size;
  bool is_sparse = false;

  /// Each record is "LENGTH KEY=VALUE\n".
  void add_pax(std::string_view records) {
    while (!records.empty()) {
      const std::size_t space = records.find(' ');
      const std::size_t equals = records.find('=');
      const std::uint64_t length = parse_unsigned(records.substr(0, space)).value_or(0);
      if (space >= equals || equals >= length || equals + 1 == length || length > records.size())
        throw damaged_tar("a pax record is malformed");
      const std::string_view key = records.substr(space + 1, equals - space - 1);
      const std::string_view value = records.substr(equals + 1, length - equals - 2);
      if (key == "path" || key == "GNU.sparse.name") name = value;
      if (key == "linkpath") target = value;
      if (key == "size") size = parse_unsigned(value);
      is_sparse |= key.starts_with("GNU.sparse.");
      records.remove_prefix(length);
    }
  }
};

std::string name_in(std::string_view header) {
  // GNU has other fields in the place of POSIX's prefix.
  const bool has_prefix = until_nul(header.substr(257, 6)) == "ustar" && header[345] != '\0';
  const std::string_view name = until_nul(header.substr(0, 100));
  return has_prefix ? formatted("{}/{}", until_nul(header.substr(345, 155)), name)
                    : std::string(name);
}

Member file_at(const SourceRange& data, bool is_sparse) {
  if (!is_sparse)
    return {[data](std::string name) { return member_source(std::move(name), data); }};
  return {[](const std::string& /*name*/) -> SourcePtr {
    throw unimplemented("tar has stored this file without its holes. Unpack the archive first");
  }};
}

/// Adds what the header at `offset` describes, and returns the offset of the next.
std::uint64_t add_entry(const SourcePtr& tar, std::uint64_t offset, std::string_view header,
                        ExtendedHeader& pending, MemberFiles& files, Damage& damage) {
  const char type = header[156];
  const std::optional<std::uint64_t> stated = number_in(header.substr(124, 12));
  if (!starts_like_tar(header) || !stated) throw damaged_tar("a header fails its checksum");
  const bool is_extension = contains("xgLK", {&type, 1});
  std::uint64_t size = is_extension ? *stated : pending.size.value_or(*stated);
  // Links, devices and folders have no data, whatever their size.
  if (type >= '1' && type <= '6') size = 0;
  if (size > (is_extension ? longest_extension : limits::tensor_bytes))
    throw damaged_tar("a header has an impossible size");
  std::uint64_t start = offset + block_bytes;
  // An old GNU sparse file may list its holes in further blocks.
  for (bool more = type == 'S' && header[482] != '\0'; more; start += block_bytes)
    more = tar->read_string(start, block_bytes)[504] != '\0';
  const std::uint64_t next = start + ((size + block_bytes - 1) / block_bytes * block_bytes);

  if (is_extension) {
    const std::string text = tar->read_string(start, size);
    if (type == 'x') pending.add_pax(text);
    if (type == 'L') pending.name = until_nul(text);
    if (type == 'K') pending.target = until_nul(text);
    return next;
  }
  const ExtendedHeader own = std::exchange(pending, {});
  const std::string name = own.name.value_or(name_in(header));
  const std::string target = own.target.value_or(std::string(until_nul(header.substr(157, 100))));
  if (type == '1') files.add_hard_link(name, target);
  if (type == '2') files.add(name, {.target = target});
  if (type == '0' || type == '\0' || type == '7' || type == 'S') {
    const std::uint64_t present = std::min(size, tar->size() - start);
    files.add(name, file_at({tar, start, present}, own.is_sparse || type == 'S'));
    if (present == size) return next;
    damage.expect_size(*tar, next);
    throw data_loss("the tar archive is truncated: it breaks off in {}. Copy or download it again",
                    in_quotes(name));
  }
  return next;
}

}  // namespace

bool starts_like_tar(std::string_view head) {
  if (head.size() < block_bytes) return false;
  // The checksum adds up the header's bytes, with spaces in its own place.
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < block_bytes; ++i)
    sum += i >= 148 && i < 156 ? ' ' : static_cast<unsigned char>(head[i]);
  return number_in(head.substr(148, 8)) == sum;
}

void add_tar_members(const SourcePtr& tar, MemberFiles& files, Damage& damage) {
  ExtendedHeader pending;
  std::uint64_t offset = 0;
  try {
    while (true) {
      if (!fits(offset, block_bytes, tar->size())) {
        throw data_loss(
            "the tar archive is truncated: it lacks its end, and may lack files. Copy or download "
            "it again");
      }
      const std::string header = tar->read_string(offset, block_bytes);
      if (header.find_first_not_of('\0') == std::string::npos) break;
      offset = add_entry(tar, offset, header, pending, files, damage);
    }
    // Two blocks of zeros end the archive. One alone is a header that has been wiped.
    if (fits(offset, 2 * block_bytes, tar->size()) &&
        tar->read_string(offset + block_bytes, block_bytes) != std::string(block_bytes, '\0'))
      throw damaged_tar("a header is missing");
  } catch (Error& error) {
    if (!is_damage(error)) throw;
    damage.add(error.in_file(tar->name()).at_offset(offset));
  }
}

}  // namespace tensorgraft::archive
