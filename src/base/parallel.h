#pragma once

#include <atomic>
#include <climits>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace snugfit {

/// Enough work to be worth starting a thread for.
constexpr int64_t kElementsPerTask = int64_t{1} << 18;

/// While it lives, parallel loops that start on this thread share its threads and stop when it is
/// interrupted. Loops outside any scope run on the calling thread alone.
class WorkScope {
 public:
  /// `threads` of 0 means every core. `interrupted` is only ever called on this thread.
  explicit WorkScope(int threads, std::function<bool()> interrupted = {});
  WorkScope(const WorkScope&) = delete;
  WorkScope& operator=(const WorkScope&) = delete;
  ~WorkScope();

 private:
  friend void parallel_for(int64_t count, const std::function<void(int64_t)>& body,
                           int most_threads);
  friend void throw_if_interrupted();
  friend int thread_count();

  const int threads_;
  const std::function<bool()> interrupted_;
  const std::thread::id owner_ = std::this_thread::get_id();
  WorkScope* const outer_;
  std::atomic<int> idle_threads_;
  std::atomic<bool> stopping_ = false;
};

int thread_count();
void throw_if_interrupted();

/// Calls `body` for each index. Loops may nest: an inner one gets the threads that are idle.
/// Of several exceptions, that of the lowest index is thrown, as in a serial loop.
void parallel_for(int64_t count, const std::function<void(int64_t)>& body,
                  int most_threads = INT_MAX);

/// Calls `body(begin, end)` for each run of `grain` indices. The runs depend on nothing else, so
/// sums that are kept by run are the same at any thread count.
void parallel_ranges(int64_t count, int64_t grain,
                     const std::function<void(int64_t, int64_t)>& body);

/// Calls `body` for each tensor. Small ones run side by side. Larger ones spread their own loops
/// over the threads, and run two at a time, so that one computes while the other is written. The
/// largest run alone, so that memory follows one of them.
void for_each_tensor(const std::vector<int64_t>& element_counts,
                     const std::function<void(size_t)>& body);

}  // namespace snugfit
