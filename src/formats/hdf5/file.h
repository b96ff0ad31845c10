#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "io/damage.h"
#include "io/source.h"

namespace tensorgraft::hdf5 {

/// An address that leads nowhere.
inline constexpr std::uint64_t no_address = ~std::uint64_t{0};

/// Where the superblock starts, if the file has one. `head` is the file's first bytes.
std::optional<std::uint64_t> find_superblock(const Source& file, std::string_view head);

class File;

/// Reads the fields of one structure in order. Passing its end throws data_loss.
class Fields {
 public:
  Fields(File& file, std::uint64_t position, std::uint64_t size);

  File& file() const { return *file_; }
  /// Counts from the start of the source, as Source::read() does.
  std::uint64_t position() const { return position_; }
  std::uint64_t remaining() const { return end_ - position_; }

  std::string bytes(std::uint64_t size);
  /// An unsigned integer of at most 8 bytes.
  std::uint64_t number(std::uint64_t width);
  /// The widths of these two are the file's own.
  std::uint64_t address();
  std::uint64_t length();
  /// Text up to a NUL, which is skipped.
  std::string text();

  Fields& skip(std::uint64_t size);
  /// Skips the next `size` bytes, and returns them as a structure of their own.
  Fields part(std::uint64_t size);
  /// Skips a signature such as "TREE", and throws data_loss if it is not there.
  Fields& expect(std::string_view signature);

 private:
  File* file_;
  std::uint64_t position_;
  std::uint64_t end_;
};

/// The metadata of a file, read through a small cache. It is not safe to share between threads.
class File {
 public:
  /// Reads the superblock, and records in `damage` that the file is shorter than that says.
  File(SourcePtr source, Damage& damage);

  const SourcePtr& source() const { return source_; }
  /// The address of the root group's header.
  std::uint64_t root() const { return root_; }
  std::uint64_t address_bytes() const { return address_bytes_; }
  std::uint64_t length_bytes() const { return length_bytes_; }

  /// From an address to the end of the file.
  Fields at(std::uint64_t address);
  /// It may reach past the end of the file.
  SourceRange range(std::uint64_t address, std::uint64_t size) const;

  std::string read(std::uint64_t position, std::uint64_t size);
  /// Counts work, in bytes, and throws once there has been far more than the file's size explains.
  /// That ends the walk of any structure whose pointers form a cycle.
  void charge(std::uint64_t bytes);

 private:
  SourcePtr source_;
  std::uint64_t base_ = 0;
  std::uint64_t root_ = 0;
  std::uint64_t address_bytes_ = 8;
  std::uint64_t length_bytes_ = 8;
  std::uint64_t budget_;
  std::uint64_t page_bytes_;
  std::unordered_map<std::uint64_t, std::string> pages_;
};

/// How many bytes HDF5 gives a field whose greatest value is `most`.
std::uint64_t width_for(std::uint64_t most);

}  // namespace tensorgraft::hdf5
