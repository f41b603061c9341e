#include "loans.h"

#include "metatrace/sharing/message.h"
#include "process.h"

#include <list>

namespace metatrace::sharing {
namespace {

constexpr uint32_t kSlotsInPage = 1024;

struct Loan {
  LoanCounter counter;
  std::shared_ptr<const void> lent;
};

/// Use it under the process lock. A slot serves once, and a page goes with its last loan.
struct Ledger {
  pid_t process = 0;
  std::list<Loan> loans;
  LoanCounter next = {nullptr, kSlotsInPage};
};

Ledger& ledger() {
  static auto& all = *new Ledger;
  return all;
}

/// A forked child must not write to its parent's page.
bool hasFreeSlot() { return ledger().process == ::getpid() && ledger().next.slot < kSlotsInPage; }

}  // namespace

LoanCounter lend(std::shared_ptr<const void> lent) {
  std::shared_ptr<SharedStorage> page;
  std::unique_lock lock(processLock());
  if (!hasFreeSlot()) {
    lock.unlock();
    page = SharedStorage::allocate(kSlotsInPage * sizeof(uint32_t));
    lock.lock();
    page.swap(ledger().next.page);
    ledger().next.slot = 0;
    ledger().process = ::getpid();
  }
  LoanCounter counter{ledger().next.page, ledger().next.slot++};
  counter.value() = 1;
  ledger().loans.push_back({counter, std::move(lent)});
  return counter;
}

std::shared_ptr<void> borrow(LoanCounter counter) {
  if (!counter.page->device().isCpu() || counter.slot >= counter.page->nbytes() / sizeof(uint32_t))
    throw InputError("a counter is not inside its segment");
  return {nullptr, [counter = std::move(counter), process = ::getpid()](void*) {
            if (process == ::getpid()) counter.value() = 0;
          }};
}

size_t releaseLent() {
  std::list<Loan> ended;
  const std::lock_guard lock(processLock());
  std::list<Loan>& loans = ledger().loans;
  for (auto loan = loans.begin(); loan != loans.end();)
    if (const auto current = loan++; current->counter.value() == 0) ended.splice(ended.end(), loans, current);
  return loans.size();
}

}  // namespace metatrace::sharing
