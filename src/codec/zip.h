#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codec/inflate_cache.h"
#include "engine/extent.h"
#include "io/cursor.h"
#include "io/damage.h"
#include "io/source.h"
#include "tensor/segments.h"

// Zip archives, stored or deflated, with zip64. No library gives the offsets to read in place.

namespace tensorgraft::zip {

enum Signature : std::uint32_t {
  local_header = 0x04034b50,
  descriptor = 0x08074b50,
  central_header = 0x02014b50,
  end_record = 0x06054b50,
  end_record64 = 0x06064b50,
  end_locator64 = 0x07064b50,
};

inline constexpr std::uint64_t local_header_bytes = 30;
inline constexpr std::uint64_t longest_comment = 0xffff;
/// In a 32-bit field: the true value is in the zip64 extra field.
inline constexpr std::uint32_t see_zip64 = 0xffffffff;

bool starts_like_zip(std::string_view head);
/// The name in the first local header, given the file's first bytes. Empty if they hold none.
std::string_view first_member_name(std::string_view head);

struct Member {
  std::string name;
  std::uint16_t flags;
  std::uint16_t method;
  std::uint32_t crc;
  std::uint64_t stored_size;
  std::uint64_t size;
  std::uint64_t header_offset;

  /// Takes the values that did not fit in a header from its zip64 field.
  void apply_extra_fields(std::string_view fields);
};

/// Reads an archive. It is not safe to share between threads.
class Reader {
 public:
  /// Returns the size of the member `name`, if the members before it record that.
  using SizeOf =
      std::function<std::optional<std::uint64_t>(const Reader&, const std::string& name)>;

  /// Reads the central directory. The archive may be a part of a larger file. If the directory is
  /// damaged, scans from the start for complete members. Finding the end of a member may then mean
  /// reading all of it, unless `size_of` gives its size.
  Reader(SourceRange archive, Damage& damage, const SizeOf& size_of = {});

  /// The members, without directories and without macOS's `__MACOSX/` and `.DS_Store` files.
  const std::vector<Member>& members() const { return members_; }

  /// A member's bytes, inflated on the way. A CRC of 0 counts as not recorded.
  Extent extent(const Member& member) const;
  /// Like extent(), but in a remote or compressed archive it does not read the member's local
  /// header until the data is read, which saves a request or a pass.
  Extent deferred_extent(const Member& member) const;
  /// A member as a file, which may outlive the reader and be shared between threads. Its CRC is
  /// checked once all of it has been read, and a job that reads any of it reads the rest before it
  /// publishes anything. Errors call it `name`, or else ARCHIVE/MEMBER.
  SourcePtr open(const Member& member) const;
  SourcePtr open(const Member& member, std::string name) const;
  /// The whole content of a small member, with its CRC checked.
  std::string read(const Member& member) const;
  /// At most `size` bytes from the start of a member. The CRC is not checked.
  std::string peek(const Member& member, std::uint64_t size) const;
  /// The text at the end of the archive. Empty when the directory is damaged.
  std::string comment() const;

 private:
  void read_directory();
  /// Finds the members without the directory. Returns the name of one that is cut short, if any.
  std::string scan(const SizeOf& size_of);
  void add(Member member);
  SourceRange locate(const Member& member) const;

  SourceRange archive_;
  std::vector<Member> members_;
  bool has_directory_ = false;
  /// A cursor past the last local header of a tiny member. Its buffer may hold the next headers.
  mutable std::optional<Cursor> headers_;
  mutable std::shared_ptr<InflateCache> cache_;
};

/// Appends an archive of stored members to `out`. Its offsets count from where it starts.
class Writer {
 public:
  /// Gives a member's CRC-32 once its bytes are written.
  using CrcOf = std::function<std::uint32_t()>;

  /// Each member's data starts at a multiple of `alignment`.
  Writer(Segments& out, std::uint64_t alignment)
      : out_(out), start_(out.size()), alignment_(alignment) {}

  void reserve(std::size_t count);
  /// `append` adds the member's `size` bytes to `out`.
  void add(std::string name, std::uint64_t size, const std::function<CrcOf()>& append);
  void add(std::string name, std::string bytes);
  /// `comment` has at most longest_comment bytes.
  void finish(const std::string& comment = {});

 private:
  struct Written {
    std::string name;
    std::uint64_t size;
    std::uint64_t header_offset;
    CrcOf crc;
  };

  static std::string directory_of(const std::vector<Written>& members, std::uint64_t offset);

  Segments& out_;
  std::uint64_t start_;
  std::uint64_t alignment_;
  std::vector<Written> members_;
};

}  // namespace tensorgraft::zip
