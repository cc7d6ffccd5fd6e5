// The text of `bandsaw COMMAND --help`.
#include "apps/cli/command.h"

#include <string.h>

enum { HELP_COLUMN = 28, LINE_WIDTH = 100 };

static void print_wrapped_text(const char *text, int column) {
    while (*text) {
        const int length = (int)strcspn(text, " ");
        if (column > HELP_COLUMN && column + 1 + length > LINE_WIDTH) {
            column = printf("\n%*s", HELP_COLUMN, "") - 1;
        }
        column += printf(" %.*s", length, text);
        text += length + strspn(text + length, " ");
    }
    putchar('\n');
}

char *saw_format_flag_help(const saw_flag_entry *entry) {
    const char *default_value = entry->param ? entry->param->default_value : NULL;
    char *help = g_strdup_printf(default_value ? "%s (default %s)" : "%s",
                                 entry->flag.help ? entry->flag.help : "", default_value);
    if (*help && !g_ascii_isupper(help[1])) { // "dB" keeps its letter case
        help[0] = g_ascii_toupper(help[0]);
    }
    return help;
}

static void print_flag(const saw_flag_entry *entry) {
    int column =
        printf("  --%s %s", entry->name, entry->flag.placeholder ? entry->flag.placeholder : "");
    if (column >= HELP_COLUMN) {
        putchar('\n');
        column = 0;
    }
    printf("%*s", HELP_COLUMN - column, "");
    g_autofree char *help = saw_format_flag_help(entry);
    print_wrapped_text(help, HELP_COLUMN);
}

void saw_print_help(const saw_job *job) {
    g_autoptr(GArray) flags = saw_list_flags(job);
    const saw_command *command = job->command;
    printf("Usage: bandsaw %s %s\n\n%s.\n", command->name, command->usage, command->summary);
    if (command->details) {
        printf("\n%s\n", command->details);
    }
    bool has_time_flag = false;
    for (size_t i = 0; i < flags->len; i++) {
        const saw_flag_entry *entry = &g_array_index(flags, saw_flag_entry, i);
        if (i == 0 || entry->group != entry[-1].group) {
            printf("\n%s:\n", entry->group->title);
        }
        print_flag(entry);
        has_time_flag |= entry->param && entry->param->kind == SAW_PARAM_SECONDS;
    }
    fputs(has_time_flag ? "\n" SAW_TIME_HELP "\n" : "", stdout);
}
