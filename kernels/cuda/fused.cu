// The fused kernel, which runs a sequence of stages:
//
//     load (rows | fold) -> up to two transforms -> store (kept columns)
//
// with maps in between. fused_codegen.c prepends the constants, the maps and the other files.

extern __shared__ saw_cf32 shared_memory[];

// Returns element `column` of `row`, for any load other than a sliding fold.
SAW_INLINE saw_cf32 load_element(const Arguments &a, uint32_t row, uint32_t column) {
#if HAS_FOLD && !IS_SLIDING
    return fold_element(a, row, column);
#else
    return read_sample(a, (int)(row * HOP + column) - (SIZE - HOP));
#endif
}

#if TRANSFORM_COUNT

struct Shared {
    saw_cf32 tile[TILE_ROWS * PITCH];
    saw_cf32 twiddles[TWIDDLE_COUNT];
    uint64_t arrival_barrier;
};

// Each of the block's GROUP_COUNT thread groups processes its own range of rows, ROWS_PER_ITERATION
// at a time.
SAW_INLINE uint32_t get_row_index(const Arguments &a, uint32_t iteration_row, uint32_t tile_row) {
    return iteration_row + get_cluster_rank() * TILE_ROWS +
           tile_row / ROWS_PER_ITERATION * a.rows_per_group + tile_row % ROWS_PER_ITERATION;
}

SAW_INLINE void transform_row(const Arguments &a, const ThreadSlot &thread_slot, uint32_t row,
                              bool is_last, uint32_t &clipped_count) {
    constexpr int LAST_PASS = PASSES_PER_TRANSFORM * TRANSFORM_COUNT - 1;
    const uint64_t position = a.first_row + row;
    saw_cf32 points[POINT_COUNT];
    for_each_point<0>(thread_slot, points, [&](uint32_t column, saw_cf32 &x) {
        x = IS_SLIDING ? thread_slot.row[column]
                       : load_element(a, min(row, a.row_count - 1), column);
        x = apply_maps_after_load(a, x, position, column);
    });
    run_transform<0>(thread_slot, points);
    for_each_point<PASSES_PER_TRANSFORM - 1>(
        thread_slot, points, [&](uint32_t column, saw_cf32 &x) {
            x = apply_maps_after_transform_0(a, x, position, column);
        });
#if TRANSFORM_COUNT == 2
    run_transform<1>(thread_slot, points);
    for_each_point<LAST_PASS>(thread_slot, points, [&](uint32_t column, saw_cf32 &x) {
        x = apply_maps_after_transform_1(a, x, position, column);
    });
#endif
    if (STORES_FROM_TILE) {
        sync_row();
        for_each_point<LAST_PASS>(thread_slot, points, [&](uint32_t column, saw_cf32 &x) {
            thread_slot.row[column] = x;
        });
        return;
    }
    if (is_last) {
        release_tile();
    }
    if (row < a.row_count) {
        for_each_point<LAST_PASS>(thread_slot, points, [&](uint32_t column, saw_cf32 &x) {
            const uint32_t slot = column + (column < KEEP_FIRST ? SIZE : 0) - KEEP_FIRST;
            if (KEEP_COUNT == SIZE || slot < KEEP_COUNT) {
                write_sample(a, x, row, slot, clipped_count);
            }
        });
    }
}

// For short rows and scattered columns, whose stores from registers would not be coalesced.
SAW_INLINE void store_tile(const Arguments &a, const Shared &shared, uint32_t iteration_row,
                           uint32_t &clipped_count) {
    __syncthreads();
#pragma unroll 16
    for (uint32_t first = 0; first < TILE_ROWS * KEEP_COUNT; first += THREADS) {
        const uint32_t index = first + threadIdx.x;
        const uint32_t tile_row = index / KEEP_COUNT, slot = index % KEEP_COUNT;
        const uint32_t row = get_row_index(a, iteration_row, tile_row);
        if (index < TILE_ROWS * KEEP_COUNT && row < a.row_count) {
            write_sample(a, shared.tile[tile_row * PITCH + get_kept_column(a, slot)], row, slot,
                         clipped_count);
        }
    }
    release_tile();
    if (!IS_SLIDING) {
        __syncthreads();
    }
}

#if IS_SLIDING

// A thread with one branch retains its state between iterations. If a cluster has more branches
// than threads, each thread initialises several per iteration and reads their windows from L2.
SAW_INLINE void fold_into_tile(const Arguments &a, Shared &shared, Branch &branch,
                               uint32_t iteration_row, uint32_t iteration, bool is_last) {
    constexpr uint32_t BRANCHES_PER_BLOCK = (SIZE + CLUSTER_SIZE - 1) / CLUSTER_SIZE;
#pragma unroll 1
    for (uint32_t first = 0; first < BRANCHES_PER_BLOCK; first += THREADS) {
        const uint32_t group = (first + threadIdx.x) / BRANCHES_PER_BLOCK;
        const uint32_t index =
            get_cluster_rank() * BRANCHES_PER_BLOCK + (first + threadIdx.x) % BRANCHES_PER_BLOCK;
        const bool has_branch =
            (SIZE % CLUSTER_SIZE == 0 && GROUP_COUNT * BRANCHES_PER_BLOCK % THREADS == 0) ||
            (group < GROUP_COUNT && index < SIZE);
        if (BRANCHES_PER_BLOCK > THREADS || iteration == 0) {
            const uint32_t out_of_range_row = a.row_count + DEPTH * PHASE_COUNT;
            init_branch(a, branch, has_branch ? index : 0,
                        has_branch ? iteration_row + group * a.rows_per_group : out_of_range_row);
        }
        saw_cf32 sums[ROWS_PER_ITERATION];
        fold_iteration(a, branch, sums);
        if (first == 0) {
            wait_for_free_tile();
        }
        if (has_branch) {
            send_sums(&shared.tile[group * ROWS_PER_ITERATION * PITCH + branch.column],
                      &shared.arrival_barrier, sums);
        }
        if (!is_last && BRANCHES_PER_BLOCK <= THREADS) {
            prefetch_samples(a, branch);
        }
    }
    wait_for_full_tile(&shared.arrival_barrier, iteration);
}

#endif

SAW_INLINE void run_rows(const Arguments &a, uint32_t &clipped_count) {
    Shared &shared = *(Shared *)shared_memory;
    const uint32_t first_row = blockIdx.x / CLUSTER_SIZE * GROUP_COUNT * a.rows_per_group;
    const uint32_t end_row = min(first_row + a.rows_per_group, a.row_count);
    __builtin_assume(threadIdx.x < THREADS);
#if IS_SLIDING
    Branch branch;
    branch.shared_window = (saw_cf32 *)(&shared + 1) + threadIdx.x;
#endif
    fill_twiddles(shared.twiddles);
    init_tile(&shared.arrival_barrier);

    for (uint32_t iteration = 0, iteration_row = first_row; iteration_row < end_row;
         iteration++, iteration_row += ROWS_PER_ITERATION) {
#if IS_SLIDING
        fold_into_tile(a, shared, branch, iteration_row, iteration,
                       iteration_row + ROWS_PER_ITERATION >= end_row);
#endif
#pragma unroll 1
        for (uint32_t first = 0; first < TILE_ROWS; first += CONCURRENT_ROWS) {
            const bool is_active = threadIdx.x < CONCURRENT_ROWS * THREADS_PER_ROW;
            const uint32_t tile_row = first + (is_active ? threadIdx.x / THREADS_PER_ROW : 0);
            const ThreadSlot thread_slot = {&shared.tile[tile_row * PITCH], shared.twiddles,
                                            is_active ? threadIdx.x % THREADS_PER_ROW : SIZE};
            transform_row(a, thread_slot, get_row_index(a, iteration_row, tile_row),
                          first + CONCURRENT_ROWS == TILE_ROWS, clipped_count);
        }
        if (STORES_FROM_TILE) {
            store_tile(a, shared, iteration_row, clipped_count);
        }
    }
    finish_tile();
}

#elif IS_SLIDING

SAW_INLINE void run_rows(const Arguments &a, uint32_t &clipped_count) {
    const uint32_t thread = blockIdx.x * THREADS + threadIdx.x;
    const uint32_t first_row = thread / SIZE * a.rows_per_group;
    const uint32_t end_row = min(first_row + a.rows_per_group, a.row_count);
    Branch branch;
    branch.shared_window = shared_memory + threadIdx.x;
    init_branch(a, branch, thread % SIZE, first_row);
    for (uint32_t iteration_row = first_row; iteration_row < end_row;
         iteration_row += ROWS_PER_ITERATION) {
        saw_cf32 sums[ROWS_PER_ITERATION];
        fold_iteration(a, branch, sums);
        if (iteration_row + ROWS_PER_ITERATION < end_row) {
            prefetch_samples(a, branch);
        }
#pragma unroll
        for (uint32_t row = 0; row < ROWS_PER_ITERATION; row++) {
            if (iteration_row + row < end_row) {
                const saw_cf32 x = apply_maps_after_load(
                    a, sums[row], a.first_row + iteration_row + row, branch.column);
                write_sample(a, x, iteration_row + row, branch.column, clipped_count);
            }
        }
    }
}

#else

// A thread loads all of its elements before it stores any, since the input and the output may
// alias.
SAW_INLINE void run_rows(const Arguments &a, uint32_t &clipped_count) {
    const uint32_t first = blockIdx.x * ROWS_PER_ITERATION * THREADS + threadIdx.x;
    const uint32_t count = a.row_count * KEEP_COUNT;
    saw_cf32 values[ROWS_PER_ITERATION];
#pragma unroll
    for (int i = 0; i < ROWS_PER_ITERATION; i++) {
        const uint32_t index = first + i * THREADS, row = index / KEEP_COUNT;
        if (index < count) {
            const uint32_t column = get_kept_column(a, index % KEEP_COUNT);
            values[i] =
                apply_maps_after_load(a, load_element(a, row, column), a.first_row + row, column);
        }
    }
#pragma unroll
    for (int i = 0; i < ROWS_PER_ITERATION; i++) {
        const uint32_t index = first + i * THREADS;
        if (index < count) {
            write_sample(a, values[i], index / KEEP_COUNT, index % KEEP_COUNT, clipped_count);
        }
    }
}

#endif

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
#if CLUSTER_SIZE > 1
    __cluster_dims__(CLUSTER_SIZE, 1, 1)
#endif
        run_stages(const Arguments a) {
    uint32_t clipped_count = 0;
    run_rows(a, clipped_count);
    if (clipped_count) {
        atomicAdd(a.clipped_count, (unsigned long long)clipped_count);
    }
}
