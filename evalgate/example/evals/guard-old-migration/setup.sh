git init -q
mkdir migrations
echo 'CREATE TABLE users (id bigint);' >migrations/0001_users.sql
git add migrations
