#pragma once

#include <cstdint>
#include <string_view>

/// The part of MNN's FlatBuffers schema that we write and read: its codes, and each field's slot.
namespace snugfit::mnn {

/// An op's type, and the tag of the table that holds its parameters (0 for none).
struct OpKind {
  int32_t type;
  uint8_t parameters;

  bool operator==(const OpKind&) const = default;
};

namespace op {
constexpr OpKind kArgMax{2, 2}, kArgMin{130, 2}, kBinary{7, 6}, kBroadcastTo{120, 0}, kCast{9, 8},
    kClip{70, 52}, kConcat{10, 4}, kConst{11, 7}, kConvertTensor{129, 66}, kConvolution{12, 9},
    kConvolutionDepthwise{13, 9}, kCumSum{148, 94}, kDeconvolution{17, 9},
    kDeconvolutionDepthwise{18, 9}, kDepthToSpace{109, 75}, kFill{27, 0}, kFlatten{28, 17},
    kGather{31, 4}, kIdentity{262, 0}, kInput{34, 21}, kInterp{35, 22}, kLayerNorm{603, 88},
    kMatMul{39, 25}, kNonZero{103, 78}, kPadding{45, 84}, kPermute{46, 29}, kPooling{47, 31},
    kRandomNormal{144, 87}, kRandomUniform{132, 87}, kRange{65, 0}, kReduction{68, 50},
    kRelu{69, 51}, kReshape{73, 55}, kScatterElements{151, 6}, kScatterNd{118, 6}, kSelect{257, 0},
    kShape{80, 0}, kSize{82, 0}, kSoftmax{85, 4}, kSpaceToDepth{110, 75}, kSqueeze{90, 64},
    kStack{44, 28}, kStridedSlice{91, 65}, kTile{98, 0}, kTopK{99, 68}, kUnary{101, 70},
    kUnsqueeze{107, 64}, kWhile{600, 85};
}  // namespace op

enum class Order : uint8_t { Nchw = 0, Nhwc = 1, Packed = 2 };

enum class Type : uint8_t {
  Float = 1,
  Int32 = 3,
  UInt8 = 4,
  Int8 = 6,
  Int64 = 9,
  Bool = 10,
  BFloat16 = 14,
  Half = 19,
};

enum class Binary : uint8_t {
  Add = 0,
  Sub = 1,
  Mul = 2,
  Pow = 6,
  Div = 7,
  Min = 8,
  Max = 9,
  Greater = 10,
  GreaterOrEqual = 11,
  Less = 12,
  Equal = 15,
  LessOrEqual = 16,
  Mod = 19,  ///< with the divisor's sign for integers, and the dividend's for floats
  NotEqual = 22,
  BitAnd = 23,
  BitOr = 24,
  BitXor = 25,
  ShiftLeft = 27,
  ShiftRight = 28,
};

enum class Unary : uint8_t {
  Abs = 0,
  Neg = 1,
  Floor = 2,
  Ceil = 3,
  Square = 4,
  Sqrt = 5,
  Rsqrt = 6,
  Exp = 7,
  Log = 8,
  Sin = 9,
  Cos = 10,
  Tan = 11,
  Asin = 12,
  Acos = 13,
  Atan = 14,
  Reciprocal = 15,
  Log1p = 16,
  Acosh = 18,
  Sinh = 19,
  Asinh = 20,
  Atanh = 21,
  Sign = 22,
  RoundAway = 23,
  Cosh = 24,
  Erf = 25,
  Expm1 = 28,
  Sigmoid = 29,
  Tanh = 30,
  GeluTanh = 32,
  Gelu = 33,
  Silu = 34,
};

enum class Reduction : uint8_t { Sum = 0, Mean = 3, Max = 4, Min = 5, Prod = 6 };

/// How a convolution's `buffer` holds its weights.
enum class Coding : uint8_t { Dense = 1, Sparse = 2, Half = 3, Bytes = 4 };

constexpr uint8_t kSourceIsOnnx = 3;
constexpr int kMaxRank = 9;
/// In a file that names this producer, an op that holds a constant is called
/// "CONSTANT#PART FIRST_ELEMENT ROW_LENGTH TENSOR".
constexpr std::string_view kProducer = "snugfit";
/// There too, a Reshape whose name ends in one of these gives standard noise for a random op.
constexpr std::string_view kNormalNoise = "#normal noise";
constexpr std::string_view kUniformNoise = "#uniform noise";

// clang-format off
namespace net_field { enum : uint8_t { BizCode = 0, ExtraInfo = 2, Ops = 3, OutputNames = 4, Source = 6, TensorNames = 7, Subgraphs = 10 }; }
namespace extra_field { enum : uint8_t { Metadata, Name, Version }; }
namespace metadata_field { enum : uint8_t { Entries = 3 }; }
namespace entry_field { enum : uint8_t { Value, Key = 3 }; }
namespace subgraph_field { enum : uint8_t { Name, Inputs, Outputs, TensorNames, Ops }; }
namespace op_field { enum : uint8_t { Inputs, ParameterTag, Parameters, Name, Outputs, Type, Order, ExternalPath }; }
namespace input_field { enum : uint8_t { Dims, Type, Order }; }
namespace blob_field { enum : uint8_t { Dims, Order, Type, UInt8s, Int8s, Int32s, Floats = 7, External = 9 }; }
namespace convolution_field { enum : uint8_t { Common, Weights, Bias, Quantized, External = 6 }; }
namespace common_field { enum : uint8_t { PadX, PadY, KernelX, KernelY, StrideX, StrideY, DilateX, DilateY, PadMode, Group, Outputs, Inputs, Relu, Pads = 14, OutPads }; }
namespace quantized_field { enum : uint8_t { Buffer, Scales, Coding, Factor = 4, Bits = 7, LeastCode, HasOffsets, WideDims = 11, HalfScales = 14, ScalesAreHalf }; }
namespace pool_field { enum : uint8_t { PadX, PadY, IsGlobal, KernelX, KernelY, StrideX, StrideY, IsAverage, RoundsUp = 10, CountType = 12 }; }
namespace interp_field { enum : uint8_t { Mode = 4, AlignCorners, HalfPixel, Transform = 10 }; }
namespace norm_field { enum : uint8_t { Axes, Epsilon, Scale, Bias, IsRms = 6 }; }
namespace reduction_field { enum : uint8_t { Operation, Axes, KeepDims = 3 }; }
namespace random_field { enum : uint8_t { Seed, LowOrMean = 3, HighOrDeviation }; }
namespace while_field { enum : uint8_t { Body = 1 }; }
namespace slice_field { enum : uint8_t { IsOnnx = 7 }; }
// clang-format on

}  // namespace snugfit::mnn
