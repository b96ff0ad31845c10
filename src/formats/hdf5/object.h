#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/hdf5/heap.h"

namespace tensorgraft::hdf5 {

enum class MessageType : std::uint8_t {
  dataspace = 1,
  link_info = 2,
  datatype = 3,
  fill_value = 5,
  link = 6,
  external_files = 7,
  layout = 8,
  filters = 11,
  attribute = 12,
  continuation = 16,
  symbol_table = 17,
  attribute_info = 21,
};

struct Link {
  std::string name;
  /// Of the object's header.
  std::uint64_t address;
};

/// The attributes that hold text, each as a list. One string is a list of one.
using Attributes = std::map<std::string, std::vector<std::string>, std::less<>>;

/// A group or a dataset, as the messages of its header describe it.
class Object {
 public:
  Object(File& file, std::uint64_t address);

  /// The body of the first message of a type, wherever it is stored.
  std::optional<Fields> find(MessageType type) const;

  /// A group's hard links, in the order of their creation where the file shows that.
  std::vector<Link> links() const;
  Attributes attributes(GlobalHeap& strings) const;

 private:
  struct Message {
    MessageType type;
    /// Whether the body only points to another header, which has the real one.
    bool is_shared;
    Fields body;
  };

  /// The bodies of a type that lie in the header, and then those in the heap that `info` names.
  std::vector<Fields> all_of(MessageType type, MessageType info) const;

  File& file_;
  std::vector<Message> messages_;
};

}  // namespace tensorgraft::hdf5
