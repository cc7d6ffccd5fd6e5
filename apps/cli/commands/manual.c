// The man page and the bash completion, generated from the same tables as --help.
#include "apps/cli/command.h"

#include <stdlib.h>
#include <string.h>

// The man page ------------------------------------------------------------------------------------

// Prints a line in which roff requests and escape sequences are escaped.
static void print_roff_line(const char *text) {
    for (fputs("\\&", stdout); *text; text++) {
        if (*text == '\n') {
            fputs("\n.br\n\\&", stdout);
        } else if (strchr("-\\`", *text)) {
            fputs(*text == '-' ? "\\-" : *text == '`' ? "\\(ga" : "\\e", stdout);
        } else {
            putchar(*text);
        }
    }
    putchar('\n');
}

static void print_flags(const saw_job *job) {
    g_autoptr(GArray) flags = saw_list_flags(job);
    for (size_t i = 0; i < flags->len; i++) {
        const saw_flag_entry *entry = &g_array_index(flags, saw_flag_entry, i);
        if (i == 0 || entry->group != entry[-1].group) {
            printf(".PP\n.I \"%s\"\n", entry->group->title);
        }
        puts(".TP\n.B");
        g_autofree char *usage = g_strconcat("--", entry->name, " ", entry->flag.placeholder, NULL);
        g_autofree char *help = saw_format_flag_help(entry);
        print_roff_line(usage);
        print_roff_line(help);
    }
}

static saw_status print_manual(saw_job *job) {
    printf(".TH BANDSAW 1 \"\" \"bandsaw %s\"\n.nh\n.ad l\n"
           ".SH NAME\nbandsaw \\- software-defined radio on CPUs and GPUs\n"
           ".SH SYNOPSIS\n.B bandsaw\nCOMMAND [ARGUMENT ...]\n.SH DESCRIPTION\n",
           saw_version());
    print_roff_line(saw_general_help);
    puts(".SH COMMANDS");
    for (const saw_command *const *command = saw_commands; *command; command++) {
        if (!(*command)->summary) {
            continue;
        }
        printf(".SS bandsaw %s\n", (*command)->name);
        print_roff_line((*command)->usage);
        puts(".PP");
        print_roff_line((*command)->summary);
        if ((*command)->details) {
            puts(".PP");
            print_roff_line((*command)->details);
        }
        print_flags(&(saw_job){*command, .block_types = job->block_types});
    }
    puts(".SH ENVIRONMENT\n.TP\n.B BANDSAW_PLUGIN_PATH\n"
         "A colon-separated list of plugins and plugin directories.\n"
         ".SH SEE ALSO\nThe manual and the example flowgraphs are in\n.I share/doc/bandsaw\n"
         "under the installation prefix.");
    return SAW_OK;
}

const saw_command saw_manual_command = {.name = "--man", .usage = "", .run = print_manual};

// Completion --------------------------------------------------------------------------------------

static void print_candidate(const char *typed, const char *prefix, const char *word) {
    g_autofree char *candidate = g_strconcat(prefix, word, NULL);
    if (g_str_has_prefix(candidate, typed)) {
        puts(candidate);
    }
}

// For a placeholder such as "auto|cpu|cuda[:N]". One such as FILE has no choices, and bash then
// completes file names.
static void complete_choices(const char *typed, const char *placeholder) {
    g_auto(GStrv) choices = g_strsplit(strchr(placeholder, '|') ? placeholder : "", "|", -1);
    for (char **choice = choices; *choice; choice++) {
        print_candidate(typed, "", g_strdelimit(*choice, "[", '\0'));
    }
}

static void complete_arguments(const saw_job *job, const char *typed, const char *previous) {
    g_autoptr(GArray) flags = saw_list_flags(job);
    for (size_t i = 0; i < flags->len; i++) {
        const saw_flag_entry *entry = &g_array_index(flags, saw_flag_entry, i);
        if (entry->flag.placeholder && g_str_has_prefix(previous, "--") &&
            !strcmp(previous + 2, entry->name)) {
            complete_choices(typed, entry->flag.placeholder);
            return;
        }
    }
    for (size_t i = 0; *typed == '-' && i < flags->len; i++) {
        print_candidate(typed, "--", g_array_index(flags, saw_flag_entry, i).name);
    }
    const bool takes_type = g_str_has_prefix(job->command->usage, "[TYPE]");
    for (const saw_block *const *block = job->block_types; takes_type && *block; block++) {
        if (!(*block)->internal) {
            print_candidate(typed, "", (*block)->type);
        }
    }
}

// The operands are those of bash's `complete -C`: the program, the partial word and the previous
// word.
static saw_status complete_word(saw_job *job) {
    const char *typed = job->operands[1], *previous = job->operands[2];
    const char *line = getenv("COMP_LINE");
    char name[64] = "";
    (void)sscanf(line ? line : "", "%*s %63s", name);
    const bool is_command_position =
        !strcmp(previous, job->operands[0]) || !strcmp(previous, "help");
    for (const saw_command *const *command = saw_commands; *command; command++) {
        if (is_command_position && (*command)->summary) {
            print_candidate(typed, "", (*command)->name);
        } else if (!is_command_position && !strcmp(name, (*command)->name)) {
            complete_arguments(&(saw_job){*command, .block_types = job->block_types}, typed,
                               previous);
        }
    }
    return SAW_OK;
}

const saw_command saw_complete_command = {
    .name = "--complete",
    .usage = "-- PROGRAM WORD PREVIOUS",
    .min_operand_count = 3,
    .max_operand_count = 3,
    .run = complete_word,
};
