// From a warp's sums to the output tensor, in registers alone.
//
// Sums start as bias plus residual, so those loads are in flight together and early. They finish a
// piece at a time: 16 pixels by 32 channels, which shuffles turn into one aligned chunk for each
// thread and half, along whichever dimension the output is contiguous in.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/conv/conv.h"
#include "kernels/conv/wgmma.cuh"

namespace myops::kernels {

inline constexpr int kPieceChannels = 32;
inline constexpr int kPieceSums = 16;

// The offsets in y of the two pixels whose sums a thread holds. Negative if there is no such pixel.
struct PixelPair {
  int64_t offsets[2];
};

template <class T>
class ConvOutput {
 public:
  // Blocks start at multiples of `channel_step`.
  ConvOutput(const ConvOperands& operands, int channels, int channel_step)
      : y_(static_cast<T*>(operands.y.data)),
        bias_(static_cast<const T*>(operands.bias)),
        residual_(static_cast<const T*>(operands.residual)),
        sample_stride_(operands.y.sample_stride),
        channel_stride_(operands.y.channel_stride),
        position_stride_(operands.y.position_stride),
        slope_(operands.slope),
        activation_(operands.activation),
        pixel_chunks_(channel_stride_ == 1 && (channels | channel_step) % 8 == 0 && skew_of(y_) == 0),
        plane_chunks_(position_stride_ == 1 && channel_stride_ % 8 == 0 && skew_of(y_) == 0),
        residual_chunks_(pixel_chunks_ && skew_of(residual_) == 0) {}

  __device__ __forceinline__ int64_t offset(int sample, int position) const {
    return sample * sample_stride_ + position * position_stride_;
  }

  __device__ __forceinline__ float bias(int channel, int end) const {
    return bias_ && channel < end ? convert<float>(bias_[channel]) : 0.0F;
  }

  __device__ __forceinline__ float residual(int64_t pixel, int channel) const {
    return residual_ ? convert<float>(residual_[pixel + channel * channel_stride_]) : 0.0F;
  }

  // `bias_pair(i)` gives the biases of channels `first + i` and the next, as a float2.
  template <int kTiles, int kCount, class BiasPair>
  __device__ __forceinline__ void start(float (&sums)[kTiles][kCount], const PixelPair (&pixels)[kTiles],
                                        int first, int end, BiasPair bias_pair) const {
    const int quad_lane = threadIdx.x % 4;
    if (!residual_) {
#pragma unroll
      for (int i = 0; i < kCount; i += 4) {
        const float2 bias = bias_pair(2 * i + 2 * quad_lane);
#pragma unroll
        for (int k = 0; k < 4 * kTiles; ++k) sums[k / 4][i + k % 4] = k % 2 == 0 ? bias.x : bias.y;
      }
      return;
    }
    constexpr int kPieces = kCount / kPieceSums;
    uint4 words[kTiles][kPieces][2];
    if (residual_chunks_) {
      each_half<kTiles, kPieces>([&](int tile, int piece, int half) {
        const int channel = first + piece * kPieceChannels + 8 * quad_lane;
        const int64_t pixel = pixels[tile].offsets[half];
        words[tile][piece][half] = {};
        if (pixel >= 0 && channel < end) words[tile][piece][half] = Chunk<T>::load(residual_ + pixel + channel).words();
      });
      each_half<kTiles, kPieces>([&](int tile, int piece, int half) {
        words[tile][piece][half] = transpose_in_quad(words[tile][piece][half]);
      });
    } else {
      each_half<kTiles, kPieces>([&](int tile, int piece, int half) {
        const int64_t pixel = pixels[tile].offsets[half];
        Chunk<T> chunk;
#pragma unroll
        for (int k = 0; k < 8; ++k) {
          const int channel = first + piece * kPieceChannels + channel_in_piece(k);
          chunk.values[k] = pixel >= 0 && channel < end ? residual_[pixel + channel * channel_stride_] : T{};
        }
        words[tile][piece][half] = chunk.words();
      });
    }
    each_half<kTiles, kPieces>([&](int tile, int piece, int half) {
#pragma unroll
      for (int k = 0; k < 8; k += 2) {
        const float2 bias = bias_pair(piece * kPieceChannels + channel_in_piece(k));
        float* const pair = &sums[tile][piece * kPieceSums + 2 * k + 2 * half];
        pair[0] = bias.x + widen<T>(words[tile][piece][half], k);
        pair[1] = bias.y + widen<T>(words[tile][piece][half], k + 1);
      }
    });
  }

  // `inspect(piece, tile, channel)` may change a piece's sums before they are activated. The loop is
  // not unrolled, since the activations and stores make its body long.
  template <int kTiles, int kCount, class Inspect>
  __device__ __forceinline__ void finish(const float (&sums)[kTiles][kCount], const PixelPair (&pixels)[kTiles],
                                         int first, int end, Inspect inspect) const {
    constexpr int kPieces = kCount / kPieceSums;
#pragma unroll 1
    for (int number = 0; number < kTiles * kPieces; ++number) {
      const int channel = first + number % kPieces * kPieceChannels;
      if (channel >= end) continue;
      float piece[kPieceSums];
      PixelPair pair;
      take<0>(number, sums, pixels, piece, pair);
      inspect(piece, number / kPieces, channel);
      activate_all<Precision::kForHalves>(activation_, piece, slope_);
      store(piece, pair, channel, end);
    }
  }

  // Which of a piece's channels a thread's k-th sum of one half is for.
  __device__ __forceinline__ static int channel_in_piece(int k) { return k / 2 * 8 + threadIdx.x % 4 * 2 + k % 2; }

 private:
  template <int kTiles, int kPieces, class Body>
  __device__ __forceinline__ static void each_half(Body body) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles * kPieces; ++i) body(i / (2 * kPieces), i / 2 % kPieces, i % 2);
  }

  // Registers cannot be indexed, so this branches. The moves are opaque, or it would become selects.
  template <int kNumber, int kTiles, int kCount>
  __device__ __forceinline__ static void take(int number, const float (&sums)[kTiles][kCount],
                                              const PixelPair (&pixels)[kTiles],
                                              float (&piece)[kPieceSums], PixelPair& pair) {
    constexpr int kPieces = kCount / kPieceSums;
    if constexpr (kNumber + 1 < kTiles * kPieces) {
      if (number != kNumber) return take<kNumber + 1>(number, sums, pixels, piece, pair);
    }
    pair = pixels[kNumber / kPieces];
#pragma unroll
    for (int i = 0; i < kPieceSums; ++i) {
      asm volatile("mov.f32 %0, %1;" : "=f"(piece[i]) : "f"(sums[kNumber / kPieces][kNumber % kPieces * kPieceSums + i]));
    }
  }

  // Word j of lane i trades places with word i of lane j, among each four lanes.
  __device__ __forceinline__ static uint4 transpose_in_quad(uint4 words) {
    const auto trade = [](unsigned& low, unsigned& high, int distance) {
      const bool upper = threadIdx.x & distance;
      const unsigned received = __shfl_xor_sync(~0U, upper ? low : high, distance);
      low = upper ? received : low;
      high = upper ? high : received;
    };
    trade(words.x, words.y, 1);
    trade(words.z, words.w, 1);
    trade(words.x, words.z, 2);
    trade(words.y, words.w, 2);
    return words;
  }

  __device__ __forceinline__ static unsigned transpose_block(unsigned word) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
    return word;
  }

  __device__ __forceinline__ static unsigned pack(float low, float high) {
    unsigned word;
    if constexpr (std::is_same_v<T, __half>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    }
    return word;
  }

  __device__ __forceinline__ void store(const float (&piece)[kPieceSums], PixelPair pixels, int first,
                                        int end) const {
    const int lane = threadIdx.x % 32;
    uint4 halves[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* const sums = piece + 2 * half;
      halves[half] = {pack(sums[0], sums[1]), pack(sums[4], sums[5]), pack(sums[8], sums[9]),
                      pack(sums[12], sums[13])};
    }
    if (pixel_chunks_) {
      const int channel = first + lane % 4 * 8;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 words = transpose_in_quad(halves[half]);
        if (pixels.offsets[half] >= 0 && channel < end) {
          *reinterpret_cast<uint4*>(y_ + pixels.offsets[half] + channel) = words;
        }
      }
      return;
    }

    // Each half is a chunk of a plane if its eight pixels follow each other from an aligned start.
    const int64_t starts[] = {pixels.offsets[0] - lane / 4, pixels.offsets[1] - lane / 4};
    const auto is_chunk = [&](int half) {
      const int64_t start = __shfl_sync(~0U, starts[half], 0);
      return start >= 0 && start % 8 == 0 && starts[half] == start;
    };
    if (plane_chunks_ && __all_sync(~0U, is_chunk(0) & is_chunk(1))) {
      const auto store_16_channels = [&](int from, uint4 blocks) {
        const uint4 words = transpose_in_quad({transpose_block(blocks.x), transpose_block(blocks.y),
                                               transpose_block(blocks.z), transpose_block(blocks.w)});
        const int channel = from + lane / 2 % 2 * 8 + lane / 4;
        if (channel < end) {
          *reinterpret_cast<uint4*>(y_ + (lane % 2 ? starts[1] : starts[0]) + channel * channel_stride_) = words;
        }
      };
      store_16_channels(first, {halves[0].x, halves[1].x, halves[0].y, halves[1].y});
      store_16_channels(first + 16, {halves[0].z, halves[1].z, halves[0].w, halves[1].w});
      return;
    }
#pragma unroll
    for (int k = 0; k < 16; ++k) {
      const int64_t pixel = pixels.offsets[k % 2];
      const int channel = first + channel_in_piece(k / 2);
      if (pixel >= 0 && channel < end) {
        y_[pixel + channel * channel_stride_] = Chunk<T>::from_words(halves[k % 2]).values[k / 2];
      }
    }
  }

  T* y_;
  const T* bias_;
  const T* residual_;
  int64_t sample_stride_;
  int64_t channel_stride_;
  int64_t position_stride_;
  float slope_;
  plan::Activation activation_;
  bool pixel_chunks_;  // whether eight channels of a pixel are an aligned chunk
  bool plane_chunks_;  // whether eight pixels of a plane can be
  bool residual_chunks_;
};

}  // namespace myops::kernels
