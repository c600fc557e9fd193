alter table projects add constraint owner_fk foreign key (owner_id) references users not valid;
alter table projects validate constraint owner_fk;
