#include <algorithm>
#include <atomic>
#include <cmath>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/floats.h"
#include "base/parallel.h"
#include "base/staged_output.h"
#include "base/strided.h"
#include "base/text.h"
#include "support.h"

namespace snugfit::test {
namespace {

TEST(Floats, EveryFiniteHalfSurvivesWideningAndNarrowing) {
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    std::vector<uint16_t> halves(1 << 16);
    std::iota(halves.begin(), halves.end(), 0);
    std::vector<float> wide(halves.size());
    std::vector<uint16_t> back(halves.size());
    widen(dtype, bytes_of(halves).data(), wide);
    narrow(wide, dtype, reinterpret_cast<uint8_t*>(back.data()));
    for (size_t i = 0; i < halves.size(); ++i)
      ASSERT_TRUE(std::isnan(wide[i]) || back[i] == halves[i]) << i;
  }
  EXPECT_EQ(rounded_to(DType::Float16, 2049), 2048);  // ties go to even
  EXPECT_EQ(rounded_to(DType::Float16, 2051), 2052);
}

TEST(Cast, RefusesToMakeAnInfinityOrWrapAnInteger) {
  EXPECT_THROW(float_tensor(DType::Float16, {1}, {1e5F}).bytes(), Error);
  EXPECT_THROW(
      cast(Tensor::of<int64_t>(DType::Int64, {1}, {int64_t{1} << 31}), DType::Int32).bytes(),
      Error);
  EXPECT_TRUE(std::isinf(to_floats(float_tensor(DType::Float16, {1}, {INFINITY}))[0]));
  EXPECT_EQ(to_integers(Tensor::of<uint8_t>(DType::Int4, {2}, {0x78})), (Shape{-8, 7}));
}

TEST(StagedOutput, ReplacesAModelAndItsWeightFileTogether) {
  const StagedOutput folder(fs::temp_directory_path() / "folder");
  fs::create_directory(folder.path());
  const fs::path model = folder.path() / "m.mnn";
  const auto write = [&](char age) {
    for (int i = 0; i < 50; ++i) {
      StagedOutput output(model);
      output.write(bytes_of(std::array{age}));
      std::ofstream(output.path().string() + ".weight") << age;
      output.commit();
    }
  };
  std::thread other(write, 'a');
  write('b');
  other.join();
  EXPECT_EQ(std::ifstream(model).get(), std::ifstream(model.string() + ".weight").get());
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
}

TEST(Strided, PermutesAsIndexingDoes) {
  check_property([] {
    const Shape shape{*rc::gen::inRange(1, 4), *rc::gen::inRange(1, 80), *rc::gen::inRange(1, 40)};
    std::vector<int> order{0, 1, 2};
    for (int turns = *rc::gen::inRange(0, 6); turns > 0; --turns)
      std::ranges::next_permutation(order);
    Shape values(element_count(shape));
    std::iota(values.begin(), values.end(), 0);
    const DType dtype = *rc::gen::element(DType::Int16, DType::Int32, DType::Int64);
    const Tensor result = permuted(cast(Tensor::of(DType::Int64, shape, values), dtype), order);
    const Shape strides = row_major_strides(shape);
    Shape expected;
    for (int64_t i = 0; i < shape[order[0]]; ++i)
      for (int64_t j = 0; j < shape[order[1]]; ++j)
        for (int64_t k = 0; k < shape[order[2]]; ++k)
          expected.push_back(i * strides[order[0]] + j * strides[order[1]] + k * strides[order[2]]);
    RC_ASSERT(to_integers(result) == expected);
  });
}

TEST(Strided, RefusesAViewOutsideItsStorage) {
  const Tensor storage = float_tensor(DType::Float32, {6}, std::vector<float>(6));
  EXPECT_THROW(strided_view(storage, 1, {2, 3}, {3, 1}), Error);
  EXPECT_THROW(strided_view(storage, 0, {2, 3}, {INT64_MAX, 1}), Error);
  EXPECT_THROW(strided_view(storage, 0, {1 << 20, 1 << 19}, {0, 0}), Error);
}

TEST(Sizes, AreReadAsPeopleTypeThem) {
  EXPECT_EQ(parse_size("60 mb"), 60'000'000);
  EXPECT_EQ(parse_size(" 7MiB "), 7 << 20);
  EXPECT_EQ(parse_size("0.29GB"), 290'000'000);
  EXPECT_EQ(parse_size("4096"), 4096);
  for (const char* text : {"", "MB", "60M", "1,5MB", "-1", "nan", "1e30"})
    EXPECT_THROW(parse_size(text), Error) << text;
}

TEST(Parallel, NestsAndThrowsTheFirstFailure) {
  const WorkScope scope(4);
  std::atomic<int> calls = 0;
  parallel_for(10, [&](int64_t) { parallel_for(10, [&](int64_t) { ++calls; }); });
  EXPECT_EQ(calls, 100);
  try {
    parallel_for(100, [](int64_t i) {
      if (i >= 7) throw Error(std::to_string(i));
    });
    ADD_FAILURE();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "7");
  }
}

TEST(Parallel, StopsWhenInterrupted) {
  const WorkScope scope(1, [] { return true; });
  EXPECT_THROW(parallel_for(3, [](int64_t) {}), Interrupted);
}

}  // namespace
}  // namespace snugfit::test
