#include "engine/ledger.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "engine/engine.h"
#include "io/piecewise_crc.h"

namespace tensorgraft {
namespace {

/// An extent is decoded from its start this many times before it is spilled to a temporary file.
/// That allows a second reader, but not the many passes of a transpose.
constexpr int passes_before_spill = 2;
/// What the decoders of partly read extents may hold. The rows of an array that was sharded by
/// columns need one for each shard.
constexpr std::size_t most_decoder_bytes = 32 << 20;

void check(const Extent& extent, Checksum stored, std::uint32_t computed) {
  if (computed == stored.value) {
    std::atomic_ref(extent.passed).store(true, std::memory_order_relaxed);
    return;
  }
  // A file that has been saved again is not damaged.
  extent.range.source->check_unchanged();
  throw data_loss(
      "checksum mismatch (stored {:08x}, computed {:08x}): the data is damaged, or is "
      "not from the same save as the index. Copy or download it again",
      stored.value, computed)
      .in_file(extent.range.source->name())
      .in_tensor(extent.tensor.string())
      .at_offset(extent.range.offset);
}

}  // namespace

struct Ledger::Account {
  ExtentPtr extent;

  /// Empty when the extent has no checksum.
  std::optional<PiecewiseCrc> sum;

  std::mutex decoder_mutex;
  std::unique_ptr<Decoder> decoder;
  std::uint64_t decoded_bytes = 0;
  std::size_t decoder_bytes = 0;
  bool was_evicted = false;
  int passes = 0;
  std::optional<std::uint64_t> spill_offset;
};

Ledger::Ledger(SpillFile& spill_file) : spill_file_(spill_file) {}
Ledger::~Ledger() = default;

void Ledger::read(const ExtentPtr& extent, std::uint64_t offset, MutableBytes out, Worker& worker) {
  const SourceRange& range = extent->range;
  within_file(range.source->name(), [&] {
    within_tensor(extent->tensor, [&] {
      if (extent->decoder) {
        read_decoded(account_of(extent), offset, out, worker);
        return;
      }
      range.source->read(range.offset + offset, out);
      if (!extent->checksum) return;
      if (out.size() == range.size) {
        check(*extent, *extent->checksum, crc_of(extent->checksum->kind, out));
      } else {
        record(account_of(extent), offset, out);
      }
    });
  });
}

std::vector<ExtentPtr> Ledger::partly_read() {
  std::vector<ExtentPtr> extents;
  for (const auto& [extent, account] : accounts_) {
    if (account->sum && !account->sum->value()) extents.push_back(account->extent);
  }
  std::ranges::sort(extents, {}, [](const ExtentPtr& extent) { return extent->range.offset; });
  return extents;
}

void Ledger::read_rest(const ExtentPtr& extent, Worker& worker) {
  const std::optional<PiecewiseCrc>& sum = account_of(extent).sum;
  if (!sum) return;
  const MutableBytes buffer = worker.buffer({});
  for (const auto& [start, end] : sum->gaps()) {
    for (std::uint64_t at = start; at < end; at += buffer.size()) {
      read(extent, at, buffer.first(std::min<std::uint64_t>(end - at, buffer.size())), worker);
      worker.advance(0);
    }
  }
}

void Ledger::watch(SourcePtr source) {
  const std::scoped_lock lock(mutex_);
  while (sources_.insert(source).second && source->frame() != nullptr)
    source = source->frame()->source;
}

std::vector<SourceRange> Ledger::unchecked() const {
  // Reading a member also reads a part of the archives around it, so the innermost go first.
  std::map<int, std::vector<SourceRange>> by_depth;
  for (const SourcePtr& source : sources_) {
    int depth = 0;
    for (const Source* at = source.get(); at->frame() != nullptr; ++depth)
      at = at->frame()->source.get();
    for (const auto& [offset, size] : source->unchecked())
      by_depth[depth].push_back({source, offset, size});
  }
  return by_depth.empty() ? std::vector<SourceRange>() : std::move(by_depth.rbegin()->second);
}

void Ledger::check_sources() const {
  for (const SourcePtr& source : sources_) {
    if (source->frame() == nullptr) source->check_unchanged();
  }
}

Ledger::Account& Ledger::account_of(const ExtentPtr& extent) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Account>& account = accounts_[extent.get()];
  if (!account) {
    account = std::make_unique<Account>();
    account->extent = extent;
    if (extent->checksum) account->sum.emplace(extent->checksum->kind, extent->range.size, runs_);
  }
  return *account;
}

void Ledger::record(Account& account, std::uint64_t offset, Bytes bytes) {
  const Extent& extent = *account.extent;
  if (!account.sum || !extent.checksum) return;
  account.sum->add(offset, bytes);
  if (const std::optional<std::uint32_t> sum = account.sum->value())
    check(extent, *extent.checksum, *sum);
}

void Ledger::read_decoded(Account& account, std::uint64_t offset, MutableBytes out,
                          Worker& worker) {
  const std::scoped_lock lock(account.decoder_mutex);
  const std::uint64_t size = account.extent->range.size;
  if (!account.spill_offset && (!account.decoder || offset < account.decoded_bytes)) {
    account.decoder = account.extent->decoder();
    account.decoded_bytes = 0;
    if (account.passes++ >= passes_before_spill) account.spill_offset = spill_file_.reserve(size);
  }
  if (account.spill_offset) {
    decode_until(account, size, worker);
    spill_file_.read(*account.spill_offset + offset, out);
    record(account, offset, out);
    // An extent that was spilled because its decoder was dropped frees its room in the file once
    // its end has been read. If it is spilled again, it stays.
    if (offset + out.size() == size && std::exchange(account.was_evicted, false)) {
      spill_file_.release(*account.spill_offset, size);
      account.spill_offset.reset();
    }
  } else {
    decode_until(account, offset, worker);
    decode(account, out);
  }
  limit_decoders(account);
}

/// Drops the account's decoder if all decoders together hold too much memory. The next read of that
/// extent decodes it from its start, and so it is soon spilled.
void Ledger::limit_decoders(Account& account) {
  const std::size_t held = account.decoder ? account.decoder->memory_bytes() : 0;
  const std::size_t total = decoder_bytes_ += held - std::exchange(account.decoder_bytes, held);
  if (held == 0 || total <= most_decoder_bytes) return;
  account.decoder.reset();
  account.was_evicted = true;
  decoder_bytes_ -= std::exchange(account.decoder_bytes, 0);
}

void Ledger::decode(Account& account, MutableBytes out) {
  // Take the decoder out first, so that no other thread uses it after it has thrown.
  std::unique_ptr<Decoder> decoder = std::move(account.decoder);
  if (!decoder) throw Error(ErrorKind::cancelled, "decoding failed on another thread");
  decoder->next(out);
  if (account.spill_offset) spill_file_.write(*account.spill_offset + account.decoded_bytes, out);
  record(account, account.decoded_bytes, out);
  account.decoded_bytes += out.size();
  if (account.decoded_bytes < account.extent->range.size) account.decoder = std::move(decoder);
}

void Ledger::decode_until(Account& account, std::uint64_t end, Worker& worker) {
  while (account.decoded_bytes < end) {
    const Worker::Scratch skipped(worker);
    decode(account,
           {skipped.data(), std::min<std::uint64_t>(end - account.decoded_bytes, skipped.size())});
    worker.advance(0);
  }
}

}  // namespace tensorgraft
