/** The watchdog's exit statuses. */
export const WATCHDOG_EXIT = { finished: 0, stoppedCommand: 1, stoppedLeftovers: 3 } as const;

/**
 * A POSIX shell program that stops a command, also when `fencepost run` is dead or frozen.
 *
 * $1 is the command's process id, or its process group's with a minus sign. Each line of input, "TERM_AFTER KILL_AFTER"
 * in seconds, replaces the countdown and is answered with an empty line. The line "send SIGNAL" signals the command and
 * its descendants, and "done" says that the command has exited. End of input stops the command now.
 *
 * The word fencepost appears nowhere in it, so that killing `run` by name spares the watchdog.
 * `kill -NAME`, with no `--`, is the one form in which dash, bash and BusyBox all take a group.
 */
export const WATCHDOG_SCRIPT = String.raw`
# A service manager signals every process of a service. The watchdog must outlive the command.
trap '' HUP INT QUIT TERM PIPE
command=$1 leader=$(($1 < 0 ? -$1 : $1)) tree= countdown= exit_code=${WATCHDOG_EXIT.stoppedCommand}

# Both sleeps start at once, so that nothing has to be launched in the moments before KILL.
count_down() {
  sleep "$1" & until_term=$!
  sleep "$2" & until_kill=$!
  trap 'kill -KILL $until_term $until_kill; wait; exit' ALRM
  wait $until_term
  kill -USR1 $$
  wait $until_kill
  kill -KILL $command
}

# Prints the given processes that are alive, and all that have one of them as parent, group or POSIX session.
# Linux's /proc/PID/stat reads "PID (NAME) STATE PARENT GROUP SESSION". In a container, zombies (state Z) may remain.
expand_pids() {
  if [ -r /proc/self/stat ]; then
    IFS='|'
    grep -lE "^($*) .*\) [^Z] |\) [^Z] ([0-9]+ ){0,2}($*) " /proc/[0-9]*/stat | cut -d / -f 3
  else
    IFS=,
    { for pid; do kill -0 $pid && echo $pid; done; pgrep -P "$*"; } | sort -u
  fi
}

# Adds the command's descendants to $tree. Its group is not enough: "timeout" starts another, and on a terminal it has
# none of its own. Descendants can be found only while their parents live, so they are remembered.
find_tree() {
  set -- $tree
  while known=$#; set -- $(expand_pids $leader "$@"); [ $# -gt $known ]; do :; done
  tree=$*
}

is_in_group() {
  [ $command -lt 0 ] && read -r stat </proc/$1/stat && case $stat in *" $leader $leader "*) ;; *) false ;; esac
}

# Signals each process only once, since a second signal often means "skip the clean-up".
send() {
  kill -$1 $command
  for pid in $tree; do [ $pid = $leader ] || is_in_group $pid || kill -$1 $pid; done
}

# Kills whole groups where possible, since a scan can miss a process that is forking.
kill_tree() {
  for pid in $leader $tree; do kill -KILL -$pid $pid; done
}

is_tree_alive() {
  find_tree
  [ -n "$tree" ]
}

# Unlike is_tree_alive, this ignores a daemon that has called setsid.
is_session_alive() {
  if [ -r /proc/self/stat ]; then grep -qE "\) [^Z] [0-9]+ [0-9]+ $leader " /proc/[0-9]*/stat; else kill -0 $command; fi
}

# Waits while the test $2 passes. Fails if it still passes after $1 seconds, or at the end of the countdown.
wait_while() {
  $2 || return 0
  sleep $1 & timer=$!
  while sleep 0.02; kill -0 $timer && kill -0 $countdown; do $2 || return 0; done
  return 1
}

stop() {
  trap '' USR1
  find_tree
  send TERM
  send CONT
  wait_while 5 is_tree_alive
  kill_tree
  find_tree
  kill_and_exit $exit_code
}

# Processes that the command leaves get a second to finish, as a "tee >(gzip)" needs.
finish() {
  exit_code=${WATCHDOG_EXIT.stoppedLeftovers}
  if [ $command -lt 0 ]; then wait_while 1 is_session_alive; else [ -z "$tree" ] || wait_while 1 is_tree_alive; fi &&
    kill_and_exit ${WATCHDOG_EXIT.finished}
  stop
}

# Group 0 is the watchdog's own.
kill_and_exit() {
  trap '' USR1 ALRM
  kill_tree
  kill -ALRM 0
  exit $1
}

trap stop USR1
while read -r first second; do
  case $first in
    done) finish ;;
    send) find_tree; send $second ;;
    *)
      # The new countdown starts before the old one ends, so that one is always running.
      previous=$countdown
      count_down $first $second >&2 & countdown=$!
      [ -n "$previous" ] && kill -ALRM $previous && wait $previous
      echo
      # Drop dead processes from $tree before their ids can be reused.
      [ -n "$tree" ] && find_tree
  esac
done
stop
`;
