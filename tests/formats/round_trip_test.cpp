// Random checkpoints go through random chains of formats, shards, threads and budgets.

#include <gtest/gtest.h>

#include <array>
#include <map>

#include "support/support.h"
#include "tensorgraft/tensorgraft.h"

namespace tensorgraft {
namespace {

using Contents = std::map<std::string, std::tuple<DType, Shape, std::string>>;

template <typename Items>
auto one_of(const Items& items, Random& random) {
  return items[random.between(0, std::ssize(items) - 1)];
}

std::string random_name(Random& random) {
  constexpr std::array pieces{"w", "layer", "0", "12", ".", "/", " ", "é", "层", "\"", "\\", "\n"};
  std::string name = "n";
  for (std::int64_t left = random.between(0, 5); left > 0; --left) name += one_of(pieces, random);
  return name;
}

Contents random_contents(Random& random) {
  // Those that every format holds.
  constexpr std::array dtypes{DType::int8,    DType::int16,   DType::int64,   DType::uint8,
                              DType::float16, DType::float32, DType::float64, DType::complex64};
  Contents contents;
  for (std::int64_t left = random.between(1, 8); left > 0; --left) {
    const DType dtype = one_of(dtypes, random);
    const Shape shape =
        one_of(std::array{Shape(), Shape{3, 0}, random.shape(), random.shape()}, random);
    const std::string bytes = random.bytes(Tensor::spec(dtype, shape).bytes());
    contents[random_name(random)] = {dtype, shape, bytes};
  }
  return contents;
}

Checkpoint checkpoint_of(const Contents& contents) {
  std::vector<Entry> entries;
  for (const auto& [name, content] : contents) {
    const auto& [dtype, shape, bytes] = content;
    entries.push_back(
        {.name = name, .tensor = Tensor::from_memory(dtype, shape, bytes.data(), {})});
  }
  return Checkpoint(std::move(entries));
}

Contents contents_of(const Checkpoint& checkpoint) {
  Contents contents;
  for (const Entry& entry : checkpoint.entries()) {
    std::string bytes(entry.tensor.bytes(), '\0');
    entry.tensor.read(mutable_bytes_of(bytes));
    contents[entry.name] = {entry.tensor.dtype(), entry.tensor.shape(), bytes};
  }
  return contents;
}

TEST(RoundTrip, KeepsNamesShapesAndBytes) {
  Random random;
  for (int round = 0; round < 40; ++round) {
    SCOPED_TRACE(round);
    const ScratchDirectory directory;
    const Contents contents = random_contents(random);
    Checkpoint checkpoint = checkpoint_of(contents);
    for (const char* name : {"a", "b", "c"}) {
      SaveOptions options{
          .format = one_of(std::array{"tf", "torch", "dcp", "safetensors", "npz"}, random),
          .sync = false};
      if (options.format != "npz" && random.between(0, 1) == 1) {
        options.shard_size = random.between(1, 50'000);
      }
      options.job.threads = random.between(1, 4);
      options.job.max_memory = std::uint64_t{1} << random.between(0, 26);
      checkpoint = open(save(checkpoint, directory.path + name, options).path);
      ASSERT_TRUE(contents_of(checkpoint) == contents) << options.format;
    }
  }
}

}  // namespace
}  // namespace tensorgraft
