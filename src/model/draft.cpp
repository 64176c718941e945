#include "model/draft.h"

#include <mutex>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"

namespace snugfit {

void Sink::put(const Slot& slot, ByteSpan bytes) const {
  expect(std::ssize(bytes) == slot.size, "bytes of the size that was laid out");
  files_[slot.file].write_at(slot.offset, bytes);
}

void Sink::sync() const {
  for (const OutputFile& file : files_) file.sync();
}

size_t Draft::add_file(const fs::path& within) {
  return add_located_file(
      [within](const fs::path& output) { return within.empty() ? output : output / within; });
}

size_t Draft::add_located_file(Locator locate) {
  files_.push_back({std::move(locate)});
  return files_.size() - 1;
}

Slot Draft::reserve(size_t file, int64_t size, int64_t alignment) {
  const int64_t offset = round_up(files_[file].size, alignment);
  files_[file].size = offset + size;
  return {file, offset, size};
}

Slot Draft::append(size_t file, std::string bytes, int64_t alignment) {
  const Shape shape{std::ssize(bytes)};
  return append(file, Tensor(DType::UInt8, shape, Bytes::owning(std::move(bytes))), alignment);
}

Slot Draft::append(size_t file, const Tensor& tensor, int64_t alignment) {
  const Slot slot = reserve(file, tensor.size_bytes(), alignment);
  add_task(tensor.count(), [slot, tensor](const Sink& sink) { sink.put(slot, tensor); });
  return slot;
}

void Draft::add_task(int64_t elements, Task task) {
  tasks_.push_back(std::move(task));
  task_elements_.push_back(elements);
}

void Draft::add_first_step(Task task) { first_steps_.push_back(std::move(task)); }
void Draft::add_last_step(Task task) { last_steps_.push_back(std::move(task)); }

int64_t Draft::size_bytes() const {
  int64_t total = 0;
  for (const File& file : files_) total += file.size;
  return total;
}

std::vector<fs::path> Draft::paths(const fs::path& output) const {
  std::vector<fs::path> paths;
  paths.reserve(files_.size());
  for (const File& file : files_) paths.push_back(file.locate(output));
  return paths;
}

void Draft::write(const StagedOutput& output,
                  const std::function<void(int64_t, int64_t)>& progress) const {
  std::vector<OutputFile> files;
  for (const File& file : files_) {
    const fs::path path = file.locate(output.path());
    fs::create_directories(path.parent_path());
    files.emplace_back(path, file.size, file.locate(output.destination()));
  }
  const Sink sink(std::move(files));
  for (const Task& step : first_steps_) step(sink);
  const int64_t total = std::accumulate(task_elements_.begin(), task_elements_.end(), int64_t{0});
  int64_t done = 0;
  std::mutex progress_mutex;
  for_each_tensor(task_elements_, [&](size_t i) {
    tasks_[i](sink);
    const std::scoped_lock lock(progress_mutex);
    done += task_elements_[i];
    if (progress) progress(done, total);
  });
  for (const Task& step : last_steps_) step(sink);
  sink.sync();
  if (finish) finish(output.path());
}

}  // namespace snugfit
