#include "formats/hdf5/object.h"

#include <algorithm>

#include "base/box.h"
#include "base/errors.h"
#include "base/names.h"
#include "formats/hdf5/btree.h"
#include "formats/hdf5/datatype.h"

namespace tensorgraft::hdf5 {
namespace {

void add_link(Fields message, std::vector<Link>& links) {
  const std::uint64_t flags = message.skip(1).number(1);
  const bool is_hard = (flags & 8) == 0 || message.number(1) == 0;
  message.skip(((flags & 4) != 0 ? 8 : 0) + ((flags & 16) != 0 ? 1 : 0));
  std::string name = message.bytes(message.number(1U << (flags & 3)));
  if (is_hard) links.push_back({std::move(name), message.address()});
}

/// A group in the old style keeps its entries in the leaves of a tree, and their names in a heap,
/// which grows at its end.
void add_symbols(Fields table, std::vector<Link>& links) {
  constexpr std::uint64_t soft_link = 2;
  File& file = table.file();
  const std::uint64_t tree = table.address();
  Fields heap = file.at(table.address());
  const std::uint64_t size = heap.expect("HEAP").skip(4).length();
  const Fields names = file.at(heap.skip(file.length_bytes()).address()).part(size);
  std::multimap<std::uint64_t, Link> by_offset;
  for_each_item(file, tree, file.length_bytes(), [&](Fields /*key*/, std::uint64_t leaf) {
    Fields symbols = file.at(leaf);
    for (std::uint64_t count = symbols.expect("SNOD").skip(2).number(2); count > 0; --count) {
      const std::uint64_t offset = symbols.length();
      Link link{Fields(names).skip(offset).text(), symbols.address()};
      if (symbols.part(24).number(4) != soft_link) by_offset.emplace(offset, std::move(link));
    }
  });
  for (auto& [offset, link] : by_offset) links.push_back(std::move(link));
}

void add_attribute(Fields message, GlobalHeap& strings, Attributes& attributes) {
  const std::uint64_t version = message.number(1);
  const bool has_shared_parts = message.number(1) != 0 && version > 1;
  Fields sizes = message.part(6);
  message.skip(version >= 3 ? 1 : 0);
  const auto next_part = [&] {
    const Fields part = message.part(sizes.number(2));
    message.skip(version == 1 ? -part.remaining() % 8 : 0);
    return part;
  };
  const std::string name = next_part().text();
  if (has_shared_parts) return;
  const Datatype type = read_datatype(next_part());
  const std::optional<Dataspace> space = read_dataspace(next_part());
  const std::int64_t count = space ? element_count(space->shape) : 0;
  // NumPy gives an empty list the dtype float64.
  if (type.text == Datatype::Text::none && count > 0) return;
  std::vector<std::string>& values = attributes[name];
  for (std::int64_t i = 0; i < count; ++i) {
    Fields element = message.part(type.size);
    message.file().charge(8);
    std::string text =
        type.text == Datatype::Text::variable ? strings.text(element) : element.bytes(type.size);
    text.resize(std::min(text.size(), text.find('\0')));
    values.push_back(std::move(text));
  }
}

}  // namespace

Object::Object(File& file, std::uint64_t address) : file_(file) {
  Fields header = file.at(address);
  const bool is_old = Fields(header).number(1) == 1;
  const std::uint64_t flags = is_old ? 0 : header.expect("OHDR").skip(1).number(1);
  header.skip(is_old ? 8 : ((flags & 32) != 0 ? 16 : 0) + ((flags & 16) != 0 ? 4 : 0));
  const std::uint64_t size = header.number(is_old ? 4 : 1U << (flags & 3));
  std::vector blocks{header.skip(is_old ? 4 : 0).part(size)};

  const std::uint64_t spare_bytes = is_old ? 3 : (flags & 4) / 2;
  const std::uint64_t type_bytes = is_old ? 2 : 1;
  while (!blocks.empty()) {
    Fields block = blocks.back();
    blocks.pop_back();
    while (block.remaining() >= type_bytes + 3 + spare_bytes) {
      const auto type =
          static_cast<MessageType>(std::min<std::uint64_t>(block.number(type_bytes), 255));
      const std::uint64_t length = block.number(2);
      const bool is_shared = (block.number(1) & 2) != 0;
      Fields body = block.skip(spare_bytes).part(length);
      if (type != MessageType::continuation) {
        messages_.push_back({type, is_shared, body});
        continue;
      }
      Fields next = file.at(body.address());
      next = next.part(body.length() - (is_old ? 0 : 4));
      blocks.push_back(is_old ? next : next.expect("OCHK"));
    }
  }
}

std::optional<Fields> Object::find(MessageType type) const {
  const auto found = std::ranges::find(messages_, type, &Message::type);
  if (found == messages_.end()) return std::nullopt;
  Fields body = found->body;
  if (!found->is_shared) return body;
  const std::uint64_t version = body.number(1);
  const bool is_in_heap = body.number(1) == 1 && version == 3;
  if (version < 2 || is_in_heap)
    throw unimplemented("the HDF5 file keeps shared messages in a table");
  const Object owner(file_, body.address());
  const auto real = std::ranges::find(owner.messages_, type, &Message::type);
  if (real == owner.messages_.end() || real->is_shared)
    throw data_loss("damaged: a shared HDF5 message is missing");
  return real->body;
}

std::vector<Fields> Object::all_of(MessageType type, MessageType info) const {
  std::vector<Fields> bodies;
  for (const Message& message : messages_) {
    if (message.type == type && !message.is_shared) bodies.push_back(message.body);
  }
  std::optional<Fields> storage = find(info);
  if (!storage) return bodies;
  const bool are_links = type == MessageType::link;
  const bool has_counter = (storage->skip(1).number(1) & 1) != 0;
  const std::uint64_t address = storage->skip(!has_counter ? 0 : are_links ? 8 : 2).address();
  if (address == no_address) return bodies;
  const FractalHeap heap(file_, address);
  // The record of a link starts with the hash of its name.
  for_each_record(file_, storage->address(), [&](Fields record) {
    bodies.push_back(heap.object(record.skip(are_links ? 4 : 0)));
  });
  return bodies;
}

std::vector<Link> Object::links() const {
  std::vector<Link> links;
  for (const Fields& message : all_of(MessageType::link, MessageType::link_info))
    add_link(message, links);
  std::ranges::sort(links, natural_less, &Link::name);
  if (const std::optional<Fields> table = find(MessageType::symbol_table))
    add_symbols(*table, links);
  return links;
}

Attributes Object::attributes(GlobalHeap& strings) const {
  Attributes attributes;
  for (const Fields& message : all_of(MessageType::attribute, MessageType::attribute_info))
    add_attribute(message, strings, attributes);
  return attributes;
}

}  // namespace tensorgraft::hdf5
