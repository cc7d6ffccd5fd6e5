// The bandsaw command: finds the subcommand, creates its graph, and reports the result.
#include "apps/cli/command.h"

#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <string.h>

extern const saw_command saw_bench_command;
extern const saw_command saw_blocks_command;
extern const saw_command saw_channelize_command;
extern const saw_command saw_ctl_command;
extern const saw_command saw_info_command;
extern const saw_command saw_manual_command, saw_complete_command;
extern const saw_command saw_plan_command;
extern const saw_command saw_run_command;
extern const saw_command saw_scan_command, saw_spectrogram_command;

const saw_command *const saw_commands[] = {
    &saw_channelize_command, &saw_scan_command,   &saw_spectrogram_command, &saw_info_command,
    &saw_run_command,        &saw_plan_command,   &saw_ctl_command,         &saw_blocks_command,
    &saw_bench_command,      &saw_manual_command, &saw_complete_command,    NULL,
};

const char saw_general_help[] =
    "`bandsaw COMMAND --help` lists a command's options, and `bandsaw --version` prints the "
    "version.\nNumbers may be written as 12.5k, 2.4Msps, 446.1MHz or 2.4e6.\n" SAW_TIME_HELP "\n"
    "Exit status: 0 success, 1 failure while running, 2 invalid command, flowgraph or input.";

static saw_status print_overview(void) {
    puts("Usage: bandsaw COMMAND [ARGUMENT ...]\n\n"
         "Software-defined radio on CPUs and GPUs.\n\nCommands:");
    for (const saw_command *const *command = saw_commands; *command; command++) {
        if ((*command)->summary) {
            printf("  %-13s%s\n", (*command)->name, (*command)->summary);
        }
    }
    printf("\n%s\n", saw_general_help);
    return SAW_OK;
}

static bool is_help_flag(const char *word) {
    return !strcmp(word, "--help") || !strcmp(word, "-h");
}

static bool has_help_flag(char **words) {
    for (; *words && strcmp(*words, "--"); words++) {
        if (is_help_flag(*words)) {
            return true;
        }
    }
    return false;
}

static saw_status run_job(saw_job *job, char **words) {
    if (saw_parse_arguments(job, words) != SAW_OK || saw_read_options(job) != SAW_OK) {
        return SAW_REFUSED;
    }
    job->graph = saw_graph_new(&job->options);
    if (!job->graph) {
        return saw_report_error("out of memory");
    }
    saw_graph_set_log_handler(job->graph, saw_print_log_message, NULL);
    saw_label_options(job);
    const saw_status status = job->command->run(job);
    saw_flush_warnings(status != SAW_REFUSED);
    if (status != SAW_OK && *saw_graph_error(job->graph)) {
        saw_report_error("%s", saw_graph_error(job->graph));
    }
    saw_graph_free(job->graph);
    return status;
}

static saw_status run_command(const saw_command *command, char **words, size_t word_count,
                              bool is_help_request) {
    // The flags depend on the block types, and the job's graph depends on the flags.
    g_autoptr(saw_graph) registry = saw_graph_new(NULL);
    saw_job job = {.command = command,
                   .block_types = registry ? saw_graph_block_types(registry) : NULL};
    if (registry && *saw_graph_error(registry)) {
        return saw_report_error("%s", saw_graph_error(registry));
    }
    if (!job.block_types) {
        return saw_report_error("out of memory");
    }
    if (command->summary && (is_help_request || has_help_flag(words))) {
        saw_print_help(&job);
        return SAW_OK;
    }
    job.operands = g_new0(const char *, word_count + 1);
    job.arguments = g_new0(saw_argument, word_count + 1);
    const saw_status status = run_job(&job, words);
    g_free((void *)job.operands);
    g_free(job.arguments);
    return status;
}

static saw_status dispatch_command(char **words, size_t word_count) {
    if (word_count == 0) {
        return saw_report_error("a command is missing; see `bandsaw --help`");
    }
    if (!strcmp(words[0], "--version")) {
        printf("bandsaw %s\n", saw_version());
        return SAW_OK;
    }
    const bool is_help_request = is_help_flag(words[0]) || !strcmp(words[0], "help");
    if (is_help_request && word_count == 1) {
        return print_overview();
    }
    words += is_help_request;
    saw_best_match match = {0};
    for (const saw_command *const *command = saw_commands; *command; command++) {
        if (!strcmp(words[0], (*command)->name)) {
            return run_command(*command, words + 1, word_count, is_help_request);
        }
        if ((*command)->summary) {
            saw_update_best_match(&match, words[0], (*command)->name);
        }
    }
    if (match.word) {
        return saw_report_error("unknown command '%s'; did you mean %s?", words[0], match.word);
    }
    return saw_report_error("unknown command '%s'; see `bandsaw --help`", words[0]);
}

int main(int argc, char **argv) {
    setlocale(LC_CTYPE, "C.UTF-8");
    setvbuf(stderr, NULL, _IOLBF, 0);
    // A closed pipe or the file size limit then causes a write error and an orderly shutdown.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    const saw_status status = dispatch_command(argv + 1, argc > 0 ? (size_t)argc - 1 : 0);
    if ((fflush(stdout) || ferror(stdout)) && status == SAW_OK) {
        saw_report_error("cannot write to the standard output: %s", strerror(errno));
        return SAW_FAILED;
    }
    return (int)status;
}
