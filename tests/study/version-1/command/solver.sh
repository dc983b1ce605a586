case $1 in
  0.[79]*) echo "licence $LICENCE refused" >&2; exit 3 ;;
  0.1*) echo 1 ;;
  *) awk "BEGIN { print $1 + $2, $1 * $2 }" ;;
esac
