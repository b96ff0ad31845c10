#include "tensor/spilling.h"

#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "engine/engine.h"
#include "tensor/spill.h"

namespace tensorgraft {
namespace {

/// When TMPDIR has no room, a job reads directly until it has wasted both this many passes and this
/// many bytes. It then tries to spill all the same, so that it fails with the cause.
constexpr std::uint64_t passes_without_room = 64;
constexpr std::uint64_t waste_without_room = std::uint64_t{16} << 30;
/// A spill in memory is cheap, so it is made once a pass divided by this has been wasted.
constexpr std::uint64_t memory_share = 8;

using SpillPtr = std::shared_ptr<const Spill>;

/// The narrowest axes of the box come first, and those that it spans last. Otherwise the axes go as
/// they do in the window.
AxisOrder order_for(const Box& box, const Window& out, const Shape& cells) {
  AxisOrder order(cells.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) {
    return std::pair(box.size[axis] == cells[axis] ? INT64_MAX : box.size[axis],
                     -out.strides[axis]);
  });
  return order;
}

/// A spill in the file, or in memory if `order` is null. Null if a cast destroys any of its values.
SpillPtr lossless_copy(const TensorImpl& tensor, const AxisOrder* order, Worker& worker) {
  const std::uint64_t earlier = std::exchange(worker.overflows, 0);
  const bool audited = std::exchange(worker.audits_overflows, true);
  SpillPtr spill = order == nullptr ? std::make_shared<const Spill>(tensor, worker)
                                    : std::make_shared<const Spill>(tensor, *order, worker);
  worker.audits_overflows = audited;
  if (std::exchange(worker.overflows, earlier) == 0) return spill;
  // What the copy has cached must be computed, and so counted, again.
  worker.cache().clear();
  return nullptr;
}

/// The spills of one job.
class Spills {
 public:
  explicit Spills(std::size_t memory_bytes) : memory_bytes_(memory_bytes) {}

  static Spills& of(Worker& worker) {
    static const char key = 0;
    return *worker.once<std::unique_ptr<Spills>>(
        &key, [&] { return std::make_unique<Spills>(worker.spill_memory_bytes()); });
  }

  /// The cheapest spill for this box, which is made if it is due. Null while it is cheaper to read
  /// the box directly, at the cost of `waste`.
  SpillPtr spill_for(const TensorImpl& tensor, const Box& box, const Window& out,
                     std::uint64_t waste, Worker& worker) {
    std::unique_lock lock(mutex_);
    Account& account = accounts_[tensor.serial()];
    if (account.pass == 0) account.pass = tensor.bytes() + tensor.waste_of(whole(tensor.cells()));
    SpillPtr best;
    for (const SpillPtr& spill : account.spills) {
      const std::uint64_t own = spill->waste_of(box);
      if (own > waste) continue;
      waste = own;
      best = spill;
    }
    account.wasted += std::min(waste, account.pass);
    if (waste > 0 && is_due(account, tensor)) {
      if (SpillPtr made = make(account, tensor, order_for(box, out, tensor.cells()), lock, worker))
        best = std::move(made);
    }
    account.served += element_count(box.size) * tensor.cell_bytes();
    if (best && account.served >= tensor.bytes() && !std::exchange(account.was_spent, true))
      spent_.push_back(&account);
    return best;
  }

 private:
  /// What the job has read of one tensor.
  struct Account {
    /// What one pass over the tensor costs.
    std::uint64_t pass = 0;
    std::uint64_t served = 0;
    /// Since the last spill was made.
    std::uint64_t wasted = 0;
    /// Once as many bytes have been served as the tensor has, its spills are spent: the next spill
    /// of any tensor evicts them. That happens only once to a tensor, since remaking the spills of
    /// a chain of edits would multiply the passes.
    bool was_spent = false;
    /// A copy has met values that a cast destroys. They must count for the outputs that hold them,
    /// so the tensor is only read directly.
    bool is_lossy = false;
    std::mutex copying;
    std::vector<SpillPtr> spills;
  };

  bool fits_memory(const TensorImpl& tensor) {
    if (tensor.bytes() > memory_bytes_ / 2) return false;
    if (held_bytes_ + tensor.bytes() > memory_bytes_) release_spent();
    return held_bytes_ + tensor.bytes() <= memory_bytes_;
  }

  bool is_due(const Account& account, const TensorImpl& tensor) {
    if (account.is_lossy || account.wasted <= account.pass / memory_share) return false;
    if (fits_memory(tensor)) return true;
    return account.wasted > account.pass && (SpillFile::has_room(tensor.bytes()) ||
                                             (account.wasted > waste_without_room &&
                                              account.wasted / passes_without_room > account.pass));
  }

  /// Null for a lossy tensor, and when another thread has meanwhile made one in another order.
  SpillPtr make(Account& account, const TensorImpl& tensor, const AxisOrder& order,
                std::unique_lock<std::mutex>& lock, Worker& worker) {
    lock.unlock();
    const std::scoped_lock copying(account.copying);
    lock.lock();
    for (const SpillPtr& spill : account.spills) {
      if (spill->memory_bytes() == 0 && spill->order() != order) continue;
      account.wasted = 0;
      return spill;
    }
    if (account.wasted == 0 || account.is_lossy) return nullptr;
    release_spent();
    const bool in_memory = fits_memory(tensor);
    held_bytes_ += in_memory ? tensor.bytes() : 0;
    lock.unlock();
    SpillPtr spill = lossless_copy(tensor, in_memory ? nullptr : &order, worker);
    lock.lock();
    account.wasted = 0;
    account.is_lossy = !spill;
    if (spill) account.spills.push_back(spill);
    if (!spill && in_memory) held_bytes_ -= tensor.bytes();
    return spill;
  }

  void release_spent() {
    for (Account* account : std::exchange(spent_, {})) {
      for (const SpillPtr& spill : std::exchange(account->spills, {}))
        held_bytes_ -= spill->memory_bytes();
    }
  }

  std::size_t memory_bytes_;
  /// Guards all but the making of a spill.
  std::mutex mutex_;
  std::map<std::uint32_t, Account> accounts_;
  std::vector<Account*> spent_;
  std::size_t held_bytes_ = 0;
};

}  // namespace

bool read_from_spill(const TensorImpl& tensor, const Box& box, std::uint64_t waste,
                     const Window& out, Worker& worker) {
  // A copy in memory serves the cheap boxes too.
  const bool may_be_held = tensor.has_serial() && tensor.bytes() <= worker.spill_memory_bytes() / 2;
  if (waste == 0 && !may_be_held) return false;
  const SpillPtr spill = Spills::of(worker).spill_for(tensor, box, out, waste, worker);
  if (spill) spill->read(box, out, worker);
  return spill != nullptr;
}

void read_or_spill(const TensorImpl& tensor, const Box& box, const Window& out, Worker& worker) {
  if (!read_from_spill(tensor, box, tensor.waste_of(box), out, worker))
    tensor.read_directly(box, out, worker);
}

}  // namespace tensorgraft
