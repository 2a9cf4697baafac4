"""Listing decodes nothing, so these images are empty files."""

import zipfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from halrp.data.layouts.finding import list_labelled, list_tree
from halrp.data.layouts.listing import Hints
from halrp.data.layouts.tree import Tree
from halrp.errors import InputError


def listed(folders, **hints):
    """`a/b,c` stands for the folders a/b and a/c, with two images each."""
    entries = []
    for group in folders.split():
        *above, last = group.split("/")
        for name in last.split(","):
            entries += [((*above, name), "/".join([*above, name, f"{index}.png"])) for index in range(2)]
    listing = list_tree(Tree("root", entries), Hints(**hints))
    listing.tidy()
    return listing


def summary(listing):
    """Like `train:a,b test:a,b`, with `task/` before a class where there are several tasks."""
    several = len({place.task for place in listing.places}) > 1
    found = {}
    for task, label, split in sorted(set(listing.places)):
        found.setdefault(split, []).append(f"{task}/{label}" if several else label)
    return " ".join(f"{split}:{','.join(found[split])}" for split in ("", "train", "val", "test") if split in found)


SPLIT = "train:a,b test:a,b"
TASKS = "train:p/a,p/b,q/c,q/d test:p/a,p/b,q/c,q/d"


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("training_set/a,b test_set/a,b", SPLIT),
        ("TrainSet/a,b testset/a,b", SPLIT),
        ("train2017/a,b val2017/a,b", "train:a,b val:a,b"),
        ("train/a,b dev/a,b hold-out/a,b", "train:a,b val:a,b test:a,b"),
        ("seg_train/seg_train/a,b seg_test/seg_test/a,b seg_pred/seg_pred", SPLIT),
        ("dataset/training_set/a,b dataset/test_set/a,b dataset/single_prediction", SPLIT),
        ("asl_alphabet_train/asl_alphabet_train/a,b asl_alphabet_test/a,b", SPLIT),
        ("fruit/Final_Training/Images/a,b fruit/Final_Test/Images/a,b", SPLIT),
        ("train/a,b test_blurred/a,b", SPLIT),
        ("train/a/images train/b/images test/a,b", SPLIT),
        ("train/2020/a,b test/2021/a,b", SPLIT),
        ("a/train,test b/train,test", SPLIT),
        ("train/a,b test/A,B figures", SPLIT),
        ("pets/a,b pets_test/a,b", SPLIT),
        ("train/sea_lion,b test/Sea-Lion,b", "train:b,sea_lion test:b,sea_lion"),
        ("train/a,b test", "train:a,b"),
        ("train/a,b test1", "train:a,b"),
        ("train/a,b test/unknown", "train:a,b"),
        ("train/a,b test/test val/images", "train:a,b"),
        ("a b test", ":a,b"),
        ("a,b test/a,b", ":a,b test:a,b"),
        ("p_train/a,b p_test/a,b q_train/c,d q_test/c,d", TASKS),
        ("top/p/train/a,b top/p/test/a,b top/q/train/c,d top/q/test/c,d", TASKS),
        ("train/p/a,b train/q/c,d test/P/a,b test/q/c,d", TASKS),
        ("train/p/a,b train/q/c,d test/p/a,b", "train:p/a,p/b,q/c,q/d test:p/a,p/b"),
        ("p/images/a,b q/images/c,d", ":p/a,p/b,q/c,q/d"),
        ("a a/more b", ":a,b"),
        ("a/2020,2021 b/2020", ":a,b"),
        ("p/a/x,y p/b q/c,d", ":p/a,p/b,q/c,q/d"),
        # Names that only look like splits
        ("car,bus,train", ":bus,car,train"),
        ("valid,invalid", ":invalid,valid"),
        ("train/car,train test/car,train", "train:car,train test:car,train"),
        ("bullet_train,test_tube,cat", ":bullet_train,cat,test_tube"),
        ("blood_test/a,b train_stations/c,d", ":blood_test/a,blood_test/b,train_stations/c,train_stations/d"),
        ("photo,drawing", ":drawing,photo"),
        ("train/A,a test/A,a", "train:A,a test:A,a"),
    ],
)
def test_published_layouts(folders, expected):
    assert summary(listed(folders)) == expected


def test_the_user_settles_whether_top_folders_are_tasks():
    assert summary(listed("cat/day,night dog/day,night")) == ":cat/day,cat/night,dog/day,dog/night"
    listing = listed("cat/day,night dog/day,night", task_folders=False)
    assert summary(listing) == ":cat,dog" and "Counted 8 images in sub-folders" in listing.notes[0]
    assert summary(listed("p/a,b q/c", task_folders=True)) == ":p/a,p/b,q/c"


def test_what_is_passed_over_is_said():
    assert listed("train/a,b test figures").notes == [
        "Passed over 2 images that have no label, such as test/0.png",
        "Passed over 2 files that are not images in a class folder, such as figures/0.png",
    ]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("train_images test_images", "not in a class's folder.*CSV"),
        ("train/a,b exam/a,b", "not laid out alike.*call that train, val or test"),
        ("p/train/a,b p/a,b", "not laid out alike"),
        ("car,bus train/steam,diesel", "not laid out alike"),
    ],
)
def test_an_unclear_layout_is_refused(folders, message):
    with pytest.raises(InputError, match=message):
        listed(folders)


@given(
    st.sampled_from(["{}", "{}_set", "seg_{}", "{0}/{0}", "{}Images", "flowers-{}", "{}/images"]),
    st.sampled_from(["{s}/{c}", "{c}/{s}", "{t}/{s}/{c}", "{s}/{t}/{c}", "{s}/{c}/extra"]),
    st.sampled_from(["", "archive/", "archive/data/"]),
    st.lists(st.sampled_from(["ant", "7", "Sea lion", "猫", "n0123"]), min_size=2, unique=True),
)
def test_no_image_of_a_test_folder_is_listed_for_training(spelling, layout, top, classes):
    expected = Counter()
    entries = []
    for split in ("train", "test"):
        for task in ("first", "second") if "{t}" in layout else ("",):
            for name in classes:
                folder = top + layout.format(s=spelling.format(split), c=name, t=task)
                entries.append((tuple(folder.split("/")), f"{folder}/0.png"))
                expected[name, split] += 1
    listing = list_tree(Tree("root", entries), Hints())
    assert Counter((place.label, place.split) for place in listing.places) == expected


def test_a_zip_is_read_as_its_folder_would_be(tmp_path):
    with zipfile.ZipFile(tmp_path / "pets.zip", "w") as archive:
        archive.mkdir("pets")
        for name in ("train/dog/1.png", "train/cat/1.png", "test\\cat\\1.png", "train/.DS_Store"):
            archive.writestr(f"pets/{name}", name)
            archive.writestr(f"__MACOSX/pets/{name}", "litter")
    for path in (tmp_path / "pets.zip", tmp_path):
        listing = list_labelled(path, Hints())
        assert summary(listing) == "train:cat,dog test:cat" and not listing.notes
        assert list(listing.images) == [b"test\\cat\\1.png", b"train/cat/1.png", b"train/dog/1.png"]


@pytest.mark.parametrize("name", ["cafe\u0301".encode(), "café".encode("cp437")])
def test_a_zip_that_does_not_say_how_its_names_are_encoded(tmp_path, name):
    path = tmp_path / "pets.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("X" * len(name) + "/1.png", "first")
        archive.writestr("dog/1.png", "second")
    path.write_bytes(path.read_bytes().replace(b"X" * len(name), name))
    listing = list_labelled(path, Hints())
    assert summary(listing) == ":café,dog" and list(listing.images) == [b"first", b"second"]
