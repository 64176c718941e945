#include "base/parallel.h"

#include <algorithm>
#include <exception>
#include <mutex>
#include <system_error>

#include "base/error.h"
#include "base/platform.h"
#include "base/shape.h"

namespace snugfit {
namespace {

thread_local WorkScope* current_scope = nullptr;

bool take_one(std::atomic<int>& available) {
  int seen = available.load();
  while (seen > 0)
    if (available.compare_exchange_weak(seen, seen - 1)) return true;
  return false;
}

}  // namespace

WorkScope::WorkScope(int threads, std::function<bool()> interrupted)
    : threads_(threads > 0 ? threads : platform::usable_cores()),
      interrupted_(std::move(interrupted)),
      outer_(current_scope),
      idle_threads_(threads_ - 1) {
  if (threads < 0) fail("threads is {}; give a positive count, or 0 for every core", threads);
  current_scope = this;
}

WorkScope::~WorkScope() { current_scope = outer_; }

int thread_count() { return current_scope != nullptr ? current_scope->threads_ : 1; }

void throw_if_interrupted() {
  WorkScope* scope = current_scope;
  if (scope == nullptr) return;
  if (!scope->stopping_ && scope->interrupted_ && std::this_thread::get_id() == scope->owner_ &&
      scope->interrupted_())
    scope->stopping_ = true;
  if (scope->stopping_) throw Interrupted();
}

// Threads last for one loop. Starting one takes microseconds, and with no pool there is nothing
// to go stale when a Python process forks, or to share between two Python threads.
void parallel_for(int64_t count, const std::function<void(int64_t)>& body, int most_threads) {
  WorkScope* scope = current_scope;
  std::atomic<int64_t> next = 0;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failed_index = count;
  const auto work = [&] {
    for (int64_t i = next++; i < count; i = next++) {
      try {
        throw_if_interrupted();
        body(i);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(failure_mutex);
        if (i < failed_index) {
          failed_index = i;
          failure = std::current_exception();
        }
      }
    }
  };
  std::vector<std::thread> helpers;
  while (scope != nullptr && std::ssize(helpers) + 1 < std::min<int64_t>(count, most_threads) &&
         take_one(scope->idle_threads_)) {
    try {
      helpers.emplace_back([&] {
        current_scope = scope;
        work();
        ++scope->idle_threads_;
      });
    } catch (const std::system_error&) {
      break;  // the process may start no more threads; those that it has will do
    }
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

void parallel_ranges(int64_t count, int64_t grain,
                     const std::function<void(int64_t, int64_t)>& body) {
  parallel_for(divide_up(count, grain),
               [&](int64_t run) { body(run * grain, std::min(count, (run + 1) * grain)); });
}

void for_each_tensor(const std::vector<int64_t>& element_counts,
                     const std::function<void(size_t)>& body) {
  struct Tier {
    int64_t least_elements;
    int most_threads;
  };
  int64_t above = INT64_MAX;
  for (const Tier tier :
       {Tier{24 * kElementsPerTask, 1}, Tier{12 * kElementsPerTask, 2}, Tier{0, INT_MAX}}) {
    std::vector<size_t> members;
    for (size_t i = 0; i < element_counts.size(); ++i)
      if (element_counts[i] >= tier.least_elements && element_counts[i] < above)
        members.push_back(i);
    parallel_for(std::ssize(members), [&](int64_t i) { body(members[i]); }, tier.most_threads);
    above = tier.least_elements;
  }
}

}  // namespace snugfit
