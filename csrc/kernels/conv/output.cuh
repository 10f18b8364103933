// Between a warp's sums and the output tensor.
//
// A warp holds 32 pixels: eight in each half of each of two matrix products. Its sums start as bias
// plus residual, so those loads are in flight early and together. They end in units of 32 channels,
// whose 32 x 32 values go through a scratch tile of the warp's own, into chunks of a pixel's
// channels or of a channel's pixels.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/conv/conv.h"
#include "kernels/conv/wgmma.cuh"

namespace myops::kernels {

inline constexpr int kUnitChannels = 32;

// A kernel that lays out its own filters can order them so that each thread's eight columns of a
// unit are consecutive channels, and spare that for pixels. This is the channel of such a column.
__device__ __forceinline__ int permuted_channel(int column) {
  return (column & ~0x1E) | (column & 0x06) << 2 | (column & 0x18) >> 2;
}

// In the methods below, `pixel_offset(p)` is the offset in y of the warp's pixel p, or negative if
// that does not exist, and the sums are for channels `first` and up, of which those below `end` do.
template <class T, bool kPermuted>
class ConvOutput {
 public:
  ConvOutput(const ConvOperands& operands, plan::OutputAccess access)
      : y_(static_cast<T*>(operands.y.data)),
        bias_(static_cast<const T*>(operands.bias)),
        residual_(static_cast<const T*>(operands.residual)),
        channel_stride_(operands.y.channel_stride),
        slope_(operands.slope),
        activation_(operands.activation),
        access_(access) {}

  __device__ __forceinline__ static int channel_of(int column) {
    return kPermuted ? permuted_channel(column) : column;
  }

  __device__ __forceinline__ T stored_bias(int channel, int end) const {
    return bias_ && channel < end ? bias_[channel] : T{};
  }

  __device__ __forceinline__ float bias(int channel, int end) const {
    return convert<float>(stored_bias(channel, end));
  }

  __device__ __forceinline__ float residual(int pixel, int channel) const {
    return residual_ ? convert<float>(residual_[pixel + channel * channel_stride_]) : 0.0F;
  }

  // `biases` is in shared memory, by column. There is a residual only if y is accessed in chunks.
  template <int kCount, class PixelOffset>
  __device__ __forceinline__ void start(float (&sums)[2][kCount], const float* biases, int first,
                                        int end, char* scratch, PixelOffset pixel_offset) const {
    constexpr int kUnits = kCount / 16;
    const auto bias_pair = [&](int i) {
      return *reinterpret_cast<const float2*>(biases + 2 * i + threadIdx.x % 4 * 2);
    };
    if (!residual_) {
#pragma unroll
      for (int i = 0; i < kCount; i += 4) {
        const float2 bias = bias_pair(i);
#pragma unroll
        for (int k = 0; k < 8; ++k) sums[k / 4][i + k % 4] = k % 2 == 0 ? bias.x : bias.y;
      }
      return;
    }
    const bool by_pixel = access_ == plan::OutputAccess::kPixelChunks;
    const Chunks<const T> chunks = by_pixel ? pixel_chunks(residual_, first, end, pixel_offset)
                                            : plane_chunks(residual_, first, end, pixel_offset);
    uint4 words[kUnits][4];
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) chunks.load(words[unit], unit * kUnitChannels);
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      if (by_pixel) {
        from_chunks<true>(words[unit], scratch);
      } else {
        from_chunks<false>(words[unit], scratch);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float2 bias = bias_pair(16 * unit + 4 * j);
#pragma unroll
        for (int block = 0; block < 4; ++block) {
          float* const pair = &sums[block / 2][16 * unit + 4 * j + block % 2 * 2];
          pair[0] = bias.x + widen<T>(words[unit][block], 2 * j);
          pair[1] = bias.y + widen<T>(words[unit][block], 2 * j + 1);
        }
      }
    }
  }

  // Each branch is taken once for all the sums, since jumping about in this much code misses the
  // instruction cache.
  template <int kCount, class PixelOffset>
  __device__ __forceinline__ void finish(float (&sums)[2][kCount], int first, int end,
                                         char* scratch, PixelOffset pixel_offset) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) activate_all<Precision::kForHalves>(activation_, sums[i], slope_);
    const auto each_unit = [&](auto store) {
#pragma unroll
      for (int unit = 0; unit < kCount / 16; ++unit) {
        uint4 words[4];
#pragma unroll
        for (int block = 0; block < 4; ++block) {
          const float* const v = sums[block / 2] + 16 * unit + block % 2 * 2;
          words[block] = {narrow<T>(v), narrow<T>(v + 4), narrow<T>(v + 8), narrow<T>(v + 12)};
        }
        store(words, unit * kUnitChannels);
      }
    };
    if (access_ == plan::OutputAccess::kPixelChunks) {
      const Chunks<T> chunks = pixel_chunks(y_, first, end, pixel_offset);
      each_unit([&](uint4(&words)[4], int channel) {
        to_chunks<true>(words, scratch);
        chunks.store(words, channel);
      });
    } else if (access_ == plan::OutputAccess::kPlaneChunks) {
      const Chunks<T> chunks = plane_chunks(y_, first, end, pixel_offset);
      each_unit([&](uint4(&words)[4], int channel) {
        to_chunks<false>(words, scratch);
        chunks.store(words, channel);
      });
    } else {
      const int pixel = pixel_offset(threadIdx.x % 32);
      each_unit([&](uint4(&words)[4], int channel) {
        store_singly(words, first + channel, end, scratch, pixel);
      });
    }
  }

 private:
  // A thread's four chunks of each unit, given by the unit's channel counted from the first unit's.
  template <class Element>
  struct Chunks {
    __device__ __forceinline__ void load(uint4 (&words)[4], int channel) const {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = {};
        asm volatile(
            "{ .reg .pred p; setp.lt.s32 p, %5, %6; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
            : "+r"(words[i].x), "+r"(words[i].y), "+r"(words[i].z), "+r"(words[i].w)
            : "l"(starts[i] + channel * channel_stride), "r"(channel), "r"(channels_left[i]));
      }
    }

    __device__ __forceinline__ void store(const uint4 (&words)[4], int channel) const {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        asm volatile(
            "{ .reg .pred p; setp.lt.s32 p, %5, %6; @p st.global.v4.u32 [%4], {%0, %1, %2, %3}; "
            "}" ::"r"(words[i].x),
            "r"(words[i].y), "r"(words[i].z), "r"(words[i].w),
            "l"(starts[i] + channel * channel_stride), "r"(channel), "r"(channels_left[i]));
      }
    }

    Element* starts[4];
    int channels_left[4];  // none if the pixel does not exist
    int channel_stride;
  };

  template <class Element, class PixelOffset>
  __device__ __forceinline__ static Chunks<Element> pixel_chunks(Element* tensor, int first,
                                                                 int end,
                                                                 PixelOffset pixel_offset) {
    const int channel = first + threadIdx.x % 4 * 8;
    Chunks<Element> chunks{{}, {}, 1};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pixel = pixel_offset(8 * i + threadIdx.x % 32 / 4);
      chunks.starts[i] = tensor + (pixel + channel);
      chunks.channels_left[i] = pixel < 0 ? 0 : end - channel;
    }
    return chunks;
  }

  template <class Element, class PixelOffset>
  __device__ __forceinline__ Chunks<Element> plane_chunks(Element* tensor, int first, int end,
                                                          PixelOffset pixel_offset) const {
    const int pixel = pixel_offset(threadIdx.x % 4 * 8);
    Chunks<Element> chunks{{}, {}, channel_stride_};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int channel = first + channel_of(8 * i + threadIdx.x % 32 / 4);
      chunks.starts[i] = tensor + (pixel + channel * channel_stride_);
      chunks.channels_left[i] = pixel < 0 ? 0 : end - channel;
    }
    return chunks;
  }

  __device__ __forceinline__ static uint4& own_chunk(char* scratch, int i) {
    return *reinterpret_cast<uint4*>(
        in_scratch(scratch, 8 * i + threadIdx.x % 32 / 4, threadIdx.x % 4));
  }

  // The scratch tile has 32 rows of four chunks. A row is a column of the unit, in blocks of eight
  // pixels, or `kByPixel` a pixel, in blocks of eight columns.
  __device__ __forceinline__ static char* in_scratch(char* scratch, int row, int block) {
    return scratch + row * 64 + (block ^ (row / 2 % 4)) * kChunkBytes;
  }

  // The row that a lane names for the four matrices of a block of pixels.
  template <bool kByPixel>
  __device__ __forceinline__ static unsigned matrix_row(char* scratch, int block) {
    const int lane = threadIdx.x % 32;
    return shared_address(kByPixel ? in_scratch(scratch, 8 * block + lane % 8, lane / 8)
                                   : in_scratch(scratch, lane, block));
  }

  // Word j of `words[b]` is a thread's part of the 8 x 8 matrix of pixel block b and column block
  // j.
  template <bool kByPixel>
  __device__ __forceinline__ static void to_scratch(const uint4 (&words)[4], char* scratch) {
    __syncwarp();
#pragma unroll
    for (int block = 0; block < 4; ++block) {
#define MYOPS_STORE_MATRICES(how)                                                                 \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" how                                                \
               ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(matrix_row<kByPixel>(scratch, block)), \
               "r"(words[block].x), "r"(words[block].y), "r"(words[block].z), "r"(words[block].w) \
               : "memory")
      if constexpr (kByPixel) {
        MYOPS_STORE_MATRICES("");
      } else {
        MYOPS_STORE_MATRICES(".trans");
      }
#undef MYOPS_STORE_MATRICES
    }
    __syncwarp();
  }

  // From those words to the thread's chunks. Permuted columns are a pixel's chunk as they are.
  template <bool kByPixel>
  __device__ __forceinline__ static void to_chunks(uint4 (&words)[4], char* scratch) {
    if constexpr (kByPixel && kPermuted) return;
    to_scratch<kByPixel>(words, scratch);
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = own_chunk(scratch, i);
  }

  template <bool kByPixel>
  __device__ __forceinline__ static void from_chunks(uint4 (&words)[4], char* scratch) {
    if constexpr (kByPixel && kPermuted) return;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) own_chunk(scratch, i) = words[i];
    __syncwarp();
#pragma unroll
    for (int block = 0; block < 4; ++block) {
      const unsigned row = matrix_row<kByPixel>(scratch, block);
      words[block] = kByPixel ? load_four_matrices(row) : load_four_transposed(row);
    }
  }

  // `pixel` is the offset of the lane's own. Lanes run along whatever is longer and contiguous.
  __device__ __forceinline__ void store_singly(const uint4 (&words)[4], int first, int end,
                                               char* scratch, int pixel) const {
    to_scratch<false>(words, scratch);
    const int lane = threadIdx.x % 32;
    const int count = min(end - first, kUnitChannels);
    const auto value = [&](int channel, int p) {  // the permutation is its own inverse
      return *reinterpret_cast<const T*>(in_scratch(scratch, channel_of(channel), p / 8) +
                                         p % 8 * 2);
    };
    if (channel_stride_ == 1 && count > 8) {
#pragma unroll 8
      for (int p = 0; p < 32; ++p) {
        const int offset = __shfl_sync(~0U, pixel, p);
        if (offset >= 0 && lane < count) y_[offset + first + lane] = value(lane, p);
      }
    } else if (pixel >= 0) {
      T* const out = y_ + pixel + first * channel_stride_;
#pragma unroll
      for (int channel = 0; channel < kUnitChannels; ++channel) {
        if (channel % 4 == 0 && channel >= count) break;
        if (channel < count) out[channel * channel_stride_] = value(channel, lane);
      }
    }
  }

  T* y_;
  const T* bias_;
  const T* residual_;
  int channel_stride_;
  float slope_;
  plan::Activation activation_;
  plan::OutputAccess access_;
};

}  // namespace myops::kernels
