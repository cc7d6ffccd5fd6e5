// Persistent threads that run the partitions of one operation in parallel.
#ifndef BANDSAW_UTIL_THREAD_POOL_H
#define BANDSAW_UTIL_THREAD_POOL_H

#include <pthread.h>
#include <semaphore.h>
#include <stddef.h>

enum { SAW_MAX_POOL_THREADS = 8 }; // including the caller

// Returns 0 or -1.
typedef int saw_partition_function(void *context, size_t index, size_t partition_count);

typedef struct saw_pool_worker {
    struct saw_thread_pool *pool;
    pthread_t thread;
    sem_t started, finished;
    int status;
} saw_pool_worker;

// Zero-initialised, it runs one partition on the calling thread. It must not move once started.
typedef struct saw_thread_pool {
    saw_pool_worker workers[SAW_MAX_POOL_THREADS - 1];
    size_t worker_count;
    saw_partition_function *function; // NULL makes the workers exit
    void *context;
} saw_thread_pool;

// `thread_count` includes the caller. If a thread cannot be created, there are fewer partitions.
void saw_start_thread_pool(saw_thread_pool *pool, size_t thread_count);
// Calls `function` once on each thread and waits for all. Returns -1 if any call fails.
int saw_run_partitions(saw_thread_pool *pool, saw_partition_function *function, void *context);
// Joins the workers. May be called repeatedly.
void saw_stop_thread_pool(saw_thread_pool *pool);

#endif
