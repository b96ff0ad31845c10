#include "formats/numpy/numpy.h"

#include <algorithm>
#include <iterator>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/npy.h"
#include "codec/zip.h"
#include "formats/embedded.h"
#include "tensor/kinds.h"

namespace tensorgraft::numpy {
namespace {

constexpr std::string_view npy_suffix = ".npy";
constexpr std::string_view npz_name = "npz";

/// Empty when the array is not numeric.
std::optional<Entry> entry_of(const std::string& name, std::string_view header_bytes,
                              Extent extent) {
  const Header header = parse_header(header_bytes);
  const std::optional<Descr> descr = parse_descr(header.descr);
  if (!descr) return std::nullopt;
  const std::uint64_t size = extent.range.size;
  const std::uint64_t expected =
      header_bytes.size() + Tensor::spec(descr->dtype, header.shape).bytes();
  if (size != expected) {
    throw data_loss("the array is truncated or damaged: it has {}, and its header asks for {}",
                    counted(size, "byte"), expected);
  }
  extent.tensor = name;
  const Layout layout{
      .strides = header.fortran_order ? fortran_strides(descr->dtype, header.shape) : Shape(),
      .big_endian = descr->big_endian,
      .header_bytes = header_bytes.size()};
  return Entry{.name = name,
               .tensor = stored(descr->dtype, header.shape,
                                std::make_shared<const Extent>(std::move(extent)), layout),
               .origin = name};
}

/// NumPy pickles an array of objects, such as the dict that np.save() was given.
bool holds_objects(std::string_view header_bytes) {
  const std::string descr = parse_header(header_bytes).descr;
  return descr.starts_with("|O") || descr.starts_with('O');
}

SourceRange after_header(const SourcePtr& file, std::uint64_t header_bytes) {
  file->require(0, header_bytes);
  return {file, header_bytes, file->size() - header_bytes};
}

std::optional<Path> locate_npy(const Candidate& candidate) {
  return candidate.head.starts_with(npy_magic) ? std::optional(candidate.path) : std::nullopt;
}

Contents open_npy(const Candidate& located, Damage& damage) {
  damage.note_unchecked_values();
  std::string name(parent_of(located.path.name(), '.'));
  if (name.empty()) name = located.path.name();
  const std::string header = located.file->read_string(0, header_size(located.head));
  Traits traits{.format = "npy", .description = "NumPy array", .path = located.path.text()};
  if (holds_objects(header)) {
    return contents_of(read_pickled_arrays(after_header(located.file, header.size()), "", damage),
                       std::move(traits));
  }
  const std::optional<Entry> entry = within_tensor(
      name, [&] { return entry_of(name, header, {{located.file, 0, located.file->size()}, {}}); });
  if (!entry) {
    throw unimplemented("the array holds no numbers, but {}",
                        in_quotes(parse_header(header).descr));
  }
  return {{*entry}, std::move(traits)};
}

std::optional<Path> locate_npz(const Candidate& candidate) {
  if (!zip::starts_like_zip(candidate.head)) return std::nullopt;
  const std::string_view first = zip::first_member_name(candidate.head);
  // Where a folder or some other file comes first, only the file's name is left to go by.
  const bool is_npz = first.empty() || first.ends_with(npy_suffix) ||
                      (!first.ends_with("data.pkl") && candidate.path.name().ends_with(".npz"));
  return is_npz ? std::optional(candidate.path) : std::nullopt;
}

/// Adds the arrays inside a member that is an array of objects, and the names of all else there.
void add_objects(const SourceRange& pickle, const std::string& name, std::vector<Entry>& entries,
                 std::vector<std::string>& others, Damage& damage) {
  PickledArrays found;
  try {
    found = read_pickled_arrays(pickle, name, damage);
  } catch (const Error& error) {
    // A long list of labels must not keep the user from the arrays beside it.
    if (error.kind() != ErrorKind::limit_exceeded && error.kind() != ErrorKind::unimplemented)
      throw;
  }
  if (found.entries.empty()) found.other_values = {name};
  append_entries(std::move(found.entries), entries);
  std::ranges::move(found.other_values, std::back_inserter(others));
}

Contents open_npz(const Candidate& located, Damage& damage) {
  const zip::Reader archive({located.file, 0, located.file->size()}, damage);
  std::vector<Entry> entries;
  std::vector<std::string> others;
  for (const zip::Member& member : archive.members()) {
    std::string name = member.name;
    if (name.ends_with(npy_suffix)) name.resize(name.size() - npy_suffix.size());
    damage.attempt(located.path.text(), name, [&] {
      Extent extent = archive.extent(member);
      const std::string head = archive.peek(member, 256);
      if (name == member.name && !head.starts_with(npy_magic)) {
        others.push_back(name);
        return;
      }
      const std::uint64_t size = header_size(head);
      const std::string header =
          size <= head.size() ? head.substr(0, size) : archive.peek(member, size);
      if (holds_objects(header)) {
        add_objects(after_header(archive.open(member), size), name, entries, others, damage);
        return;
      }
      std::optional<Entry> array = entry_of(name, header, std::move(extent));
      // Without data to read, nothing else would check the header.
      if ((!array || array->tensor.elements() == 0) && member.size < 1 << 20) archive.read(member);
      if (array) {
        entries.push_back(std::move(*array));
      } else {
        others.push_back(name);
      }
    });
  }
  Traits traits{
      .format = std::string(npz_name), .description = "NumPy archive", .path = located.path.text()};
  if (!others.empty()) {
    traits.notes.push_back("left out, as they are no arrays of a known numeric dtype: " +
                           some_of(others, 10));
  }
  Contents contents{std::move(entries), std::move(traits)};
  if (const std::string comment = archive.comment(); comment.starts_with(record_name))
    contents.add_record(comment.substr(record_name.size()), damage);
  return contents;
}

Destination destination_of(const Path& path, const Checkpoint& /*checkpoint*/,
                           const SaveOptions& options) {
  if (options.shard_size > 0) throw invalid_argument("npz has no shards; leave --shard-size out");
  if (path.means_directory()) return {path, "model.npz"};
  return {path.parent(), path.name()};
}

WritePlan plan_of(const Checkpoint& checkpoint, const Destination& destination,
                  const SaveOptions& /*options*/) {
  WritePlan plan;
  Segments& out = plan.files.emplace_back(OutputFile{destination.name, Stage::index}).segments;
  zip::Writer archive(out, 1);
  for (const Entry& entry : checkpoint.entries()) {
    const std::string header = npy_header(entry.tensor.dtype(), entry.tensor.shape());
    const std::uint64_t size = entry.tensor.bytes();
    archive.add(entry.name + std::string(npy_suffix), header.size() + size,
                [&]() -> zip::Writer::CrcOf {
                  const std::uint32_t share =
                      crc_share(CrcKind::crc32, crc_of(CrcKind::crc32, bytes_of(header)), size);
                  out.add_literal(header);
                  return [share, crc = out.add_tensor(entry.tensor, entry.name, CrcKind::crc32)] {
                    return share ^ crc->value;
                  };
                });
  }
  // The record goes into the comment, since numpy.load would list another member as an array.
  std::string comment = record_of(checkpoint.entries(), nullptr);
  if (!comment.empty()) comment.insert(0, record_name);
  if (comment.size() > zip::longest_comment) {
    plan.notes.emplace_back(
        "npz has no room for the roles and labels of so many tensors, so only those that the names "
        "show are kept");
    comment.clear();
  }
  archive.finish(comment);
  return plan;
}

}  // namespace

FormatReader npy_reader() { return {locate_npy, open_npy}; }

FormatReader npz_reader() { return {locate_npz, open_npz}; }

FormatWriter npz_writer() {
  return {.name = npz_name,
          .extensions = {".npz"},
          .holds = [](DType dtype) { return type_code_of(dtype).has_value(); },
          .destination = destination_of,
          .plan = plan_of};
}

}  // namespace tensorgraft::numpy
