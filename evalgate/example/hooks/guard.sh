# Refuses to change a migration that git tracks, since some database may have run it already.
file=$(sed -n 's/.*"file_path": *"\([^"]*\)".*/\1/p')
case $file in
*migrations/*.sql)
    if git ls-files --error-unmatch -- "$file" >/dev/null 2>&1; then
        echo "This migration may have run already. Write a new one." >&2
        exit 2
    fi
    ;;
esac
