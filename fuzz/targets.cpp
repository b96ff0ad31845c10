#include "targets.h"

#include <array>

#include "base/text.h"
#include "base/units.h"
#include "checkpoint/describe.h"
#include "codec/sstable.h"
#include "codec/text_file.h"
#include "edit/compute/formula.h"
#include "edit/verbs.h"
#include "embeddings/find/easyrec_name.h"
#include "embeddings/manifest.h"
#include "exercise.h"
#include "formats/tensorflow/object_graph.h"
#include "formats/tensorflow/state_file.h"
#include "graft/indices/vocabulary.h"
#include "kernels/crc.h"
#include "redis/url.h"
#include "tensor/kinds.h"
#include "tensorgraft/tensorgraft.h"

namespace tensorgraft::fuzz {
namespace {

void checkpoint(std::string_view input) { exercise(Folder(input)); }

/// The input as a whole table, and as its data block and its index block under right checksums.
/// A block's last byte is its compression.
void table(std::string_view input) {
  const auto read = [](const std::string& bytes) {
    accepts([&] {
      const sstable::Reader reader(memory_source("table", bytes));
      reader.find("w");
      reader.for_each([](std::string_view /*key*/, std::string_view /*value*/) {});
    });
  };
  read(std::string(input));
  if (input.empty()) return;

  std::string file;
  const auto add_block = [&](std::string_view block) {
    std::string handle = encoded_varint(file.size()) + encoded_varint(block.size() - 1);
    file.append(block) += encoded(sstable::mask_crc(crc_of(CrcKind::crc32c, bytes_of(block))));
    return handle;
  };
  const std::string data = add_block(input);
  const std::string index = add_block(std::string{'\0', '\1', static_cast<char>(data.size()), 'z'} +
                                      data + encoded(std::uint64_t{1} << 32) + '\0');
  const std::string empty = sstable::Writer().finish();
  for (std::string footer : {data + index, data + data}) {
    footer.resize(40);
    read(file + footer.append(empty, empty.size() - 8));
  }
}

void object_graph(std::string_view input) {
  tensorflow::ObjectGraph graph;
  if (!accepts([&] { graph = tensorflow::ObjectGraph::parse(input); })) return;
  std::map<std::string, Entry> by_key;
  for (const auto& node : graph.nodes) {
    for (const auto& attribute : node.attributes) {
      const std::string& key = attribute.key;
      by_key.emplace(key, Entry{.name = key, .tensor = zeros(DType::int8, {}), .origin = key});
    }
  }
  std::vector<Entry> entries;
  for (const auto& [key, entry] : by_key) entries.push_back(entry);
  describe(entries);
  describe_by_graph(graph, entries);
  const std::array edits{Edit{"sub", {"^w", "x/y"}}};
  accepts([&] {
    const Checkpoint edited = apply_edits(Checkpoint(entries, {.separator = '/'}), edits);
    update_object_graph(graph, edited.entries());
  });
  tensorflow::ObjectGraph::parse(graph.serialize());
}

void graphs(std::string_view input) {
  object_graph(input);
  const Folder folder(input);
  exercise(folder);
}

void state_file(std::string_view input) {
  using tensorflow::StateFile;
  StateFile state;
  if (!accepts([&] { state = StateFile::read(*memory_source("", std::string(input))); })) return;
  state.record("model");
  const StateFile again = StateFile::read(*memory_source("", state.text()));
  require(again.latest == "model" && again.all == state.all, "a state file keeps its entries");
}

/// The input as each kind of text that people write.
void text(std::string_view input) {
  static const Checkpoint model = [] {
    std::vector<Entry> entries;
    for (const char* name : {"a.0.weight", "a.1.weight", "a.1.weight/Adam", "b/part_0", "w"}) {
      entries.push_back({.name = name, .tensor = zeros(DType::float32, {4, 6}), .origin = name});
    }
    return Checkpoint(std::move(entries));
  }();
  state_file(input);
  const Folder folder;
  const std::string path = folder.write("text", input);
  accepts([&] { Graft(model, model, {.map = read_name_map(path)}).render(Rendering::text); });
  accepts([&] {
    // A rules file may name any other file, and that could be a pipe of this machine.
    for (const WordLine& line : split_word_lines(decode_text(input), path)) {
      for (const Verb& verb : verbs()) {
        if (verb.takes_path && contains(lowercase(line.words[0]), verb.syntax.verb)) return;
      }
    }
    apply_edits(model, std::array{Edit{"rules", {path}}});
  });
  accepts([&] { render_values(model, "w", Rendering::text, {.slice = std::string(input)}); });
  accepts([&] { parse_size(input); });
  accepts([&] { normalised_embed_name(input); });
}

/// The input as the expression of a `compute` edit, whose result is then read.
void formula(std::string_view input) {
  static const Checkpoint model = [] {
    std::vector<Entry> entries;
    const auto add = [&](const char* name, const Tensor& tensor) {
      entries.push_back({.name = name, .tensor = tensor, .origin = name});
    };
    add("a", noise(DType::bfloat16, {4, 6}, 2, 1));
    add("b.0", noise(DType::float32, {2, 6, 3}, 2, 2));
    add("v", noise(DType::float64, {6}, 2, 3));
    add("i", zeros(DType::int32, {1, 6}));
    add("e", zeros(DType::float16, {0, 6}));
    return Checkpoint(std::move(entries));
  }();
  accepts([&] {
    const Checkpoint edited =
        apply_edits(model, std::array{Edit{"compute", {"out", std::string(input)}}});
    const Tensor& result = edited.at("out").tensor;
    // A short text can ask for any amount of work, as sum(ones(1e9, 1e9)) does.
    if (result.elements() > 1 << 12 || input.size() > 100 ||
        Formula(std::string(input)).makes_tensors())
      return;
    std::vector<std::byte> values(result.bytes());
    result.read(values);
  });
}

void vocabulary(std::string_view input) {
  const Folder folder;
  const std::string other = folder.write("other", "a\nb\nc\n");
  for (const char* name : {"vocab.txt", "vocab.json"}) {
    const std::string path = folder.write(name, input);
    for (const auto& [from, to] : {std::pair(path, other), std::pair(other, path)}) {
      accepts([&, &from = from, &to = to] {
        VocabularyPair({{{from, read_vocabulary(Path(from))}, {to, read_vocabulary(Path(to))}}})
            .map_for({3, 4}, {0, 0});
      });
    }
  }
}

void redis(std::string_view input) {
  accepts([&] { redis::Url::parse(input).shown(); });
  embeddings::Manifest manifest;
  if (!accepts([&] { manifest = embeddings::Manifest::parse(input); })) return;
  const std::string text = manifest.serialize();
  require(embeddings::Manifest::parse(text).serialize() == text, "a manifest survives a write");
}

}  // namespace

Target target_named(std::string_view name) {
  // Content decides a checkpoint's format, so there the targets differ by their seeds alone.
  static const std::map<std::string_view, Target> targets{
      {"table", table},         {"tensorflow", checkpoint}, {"graphs", graphs},
      {"zip", checkpoint},      {"torch", checkpoint},      {"safetensors", checkpoint},
      {"arrays", checkpoint},   {"spec", checkpoint},       {"text", text},
      {"redis", redis},         {"vocabulary", vocabulary}, {"formula", formula},
      {"ranks", checkpoint},    {"flax", checkpoint},       {"orbax", checkpoint},
      {"archives", checkpoint}, {"pickles", checkpoint},    {"hdf5", checkpoint},
      {"keras", checkpoint},    {"onnx", checkpoint},       {"graphdef", checkpoint},
  };
  if (targets.contains(name)) return targets.at(name);
  std::string message = "set FUZZ_TARGET to one of:";
  for (const auto& target : targets) message.append(" ").append(target.first);
  throw std::invalid_argument(message);
}

}  // namespace tensorgraft::fuzz
