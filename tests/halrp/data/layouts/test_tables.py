"""Listing decodes nothing, so these images are empty files."""

import shutil
from pathlib import Path

import pytest

from halrp.data.layouts.finding import list_labelled
from halrp.data.layouts.listing import Hints
from halrp.errors import InputError
from tests.pipeline.data.files import write

CLEAN = "file,label,split\nimg/01.png,café,train\nimg/02.png,dog,train\nimg/03.png,café,test\nimg/04.png,dog,val\n"
EXPECTED = {
    "img/01.png": "café train",
    "img/02.png": "dog train",
    "img/03.png": "café test",
    "img/04.png": "dog val",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listed(images, tables, path="own", **hints):
    for name in images:
        write(f"own/{name}", b"")
    for name, content in tables.items():
        write(f"own/{name}", content if isinstance(content, bytes) else content.encode())
    listing = list_labelled(Path(path), Hints(**hints))
    pairs = zip(listing.names, listing.places, strict=True)
    return {name.partition("/")[2]: f"{place.label} {place.split}".strip() for name, place in pairs}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", ";").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My photos, 2024,,\n,,\n" + CLEAN + ",,\n\nTotal,4,\n",
        CLEAN.replace(",", " , ").replace("label", "Class Name").replace("train", "Training"),
        CLEAN.replace("café", '"cafe\u0301"').replace("img/", "C:\\Users\\me\\img\\"),
        CLEAN.replace("img/", "").replace(".png", ""),
        CLEAN.replace("img/0", "").replace(".png", ".0"),
        CLEAN.replace("dog,val", "DOG,val"),
        CLEAN.replace("split", "usage") + "file,label,usage\nimg/01.png,café,train\n",
        CLEAN.partition("\n")[2],
        ",id,class_id,class_name,split\n4,1,0,café,train\n3,2,1,dog,train\n2,3,0,café,test\n1,4,1,dog,val\n",
        "filename, café, dog,set\n01.png,1,0,train\n02.png,0,1,train\n03.png,1,0,test\n04.png,0,1,val\n",
    ],
)
@pytest.mark.parametrize("path", ["own", "own/labels.csv"])
def test_a_table_means_the_same_however_it_was_saved(content, path):
    assert listed(EXPECTED, {"labels.csv": content}, path) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_names_keep_their_letters(encoding):
    names = ["°C", "£5", "Ø", "x²", "Möwe", "–"] + ([] if encoding == "cp1252" else ["猫", "собака"])
    images = [f"{row}.png" for row in range(5)]
    for name in names:
        text = "file,label\n" + "".join(f"{image},{name}\n" for image in images)
        assert set(listed(images, {"labels.csv": text.encode(encoding)}).values()) == {name}


def test_a_competitions_folder_and_its_zip():
    images = [f"{split}_images/{number}.jpg" for split in ("train", "test") for number in (1, 2, 3)]
    tables = {
        "train.csv": "id_code,diagnosis\n1,0\n2,1\n3,1\n",
        "test.csv": "id_code\n1\n2\n3\n",
        "sample_submission.csv": "id_code,diagnosis\n1,0\n2,0\n3,0\n",
    }
    trained = {"train_images/1.jpg": "0 train", "train_images/2.jpg": "1 train", "train_images/3.jpg": "1 train"}
    assert listed(images, tables) == listed([], {}, "own/train.csv") == trained
    tested = {"test_images/1.jpg": "1 test", "test_images/2.jpg": "0 test", "test_images/3.jpg": "0 test"}
    assert listed([], {"test.csv": "id_code,diagnosis\n1,1\n2,0\n3,0\n"}) == trained | tested
    shutil.make_archive("packed", "zip", "own")
    assert listed([], {}, "packed.zip") == trained | tested


def test_folders_that_are_only_batches_are_no_classes():
    images = ["part_1/a.png", "part_1/b.png", "part_2/c.png", "part_2/d.png"]
    found = listed(images, {"meta.csv": "lesion,image_id,dx,age\nx,a,mel,3\ny,b,nv,3\nz,c,mel,4\nz,d,nv,5\n"})
    assert list(found.values()) == ["mel", "nv", "mel", "nv"]


IN_FOLDERS = ["cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png"]


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"sizes.csv": "file,width\n1.png,8\n2.png,9\n3.png,8\n4.png,9\n", "other.csv": "a,b\n"}, "cat,cat,dog,dog"),
        ({"index.csv": "file,label\n1.png,0\n2.png,0\n3.png,1\n4.png,1\n"}, "cat,cat,dog,dog"),
        ({"doubts.csv": "file,label\n1.png,dog\n"}, "cat,cat,dog,dog"),
        ({"boxes.csv": "file,label\n1.png,ear\n1.png,eye\n3.png,ear\n4.png,eye\n"}, "cat,cat,dog,dog"),
        ({"tags.csv": "file,a,b\n1.png,1,1\n2.png,0,1\n3.png,1,0\n", "dump.csv": b"\x81\x8d"}, "cat,cat,dog,dog"),
        ({"folds.csv": "file,is_valid\n1.png,False\n2.png,True\n3.png,False\n"}, "cat train,cat val,dog train,dog"),
        ({"meta/test.txt": "cat/2\ndog/4\n"}, "cat,cat test,dog,dog test"),
        ({"test.txt": "cat/2.png 0\ndog/4.png 1\n"}, "cat,cat test,dog,dog test"),
    ],
)
def test_beside_class_folders_a_table_adds_only_what_they_lack(tables, expected):
    assert ",".join(listed(IN_FOLDERS, tables).values()) == expected


def test_a_table_that_contradicts_the_class_folders_is_refused_until_the_user_chooses():
    table = {"t.csv": "file,label\n1.png,old\n2.png,young\n3.png,old\n4.png,young\n"}
    with pytest.raises(InputError, match=r"t\.csv are not the classes of the folders.*data\.label_column"):
        listed(IN_FOLDERS, table)
    assert list(listed([], {}, label_column="label").values()) == ["old", "young", "old", "young"]


def test_a_table_labels_the_test_folder_beside_class_folders():
    images = ["Train/0/a.png", "Train/1/b.png", "Test/c.png", "Test/d.png"]
    found = listed(images, {"Test.csv": "Width,ClassId,Path\n5,1,Test/c.png\n5,0,Test/d.png\n"})
    assert [found[name] for name in images] == ["0 train", "1 train", "1 test", "0 test"]


def test_an_image_in_a_test_folder_stays_there_whatever_lists_it():
    found = listed(["train/a.png", "train/b.png", "test/c.png"], {"train.csv": "a,x\nb,y\nc,x\n"})
    assert found == {"train/a.png": "x train", "train/b.png": "y train", "test/c.png": "x test"}


def test_the_user_names_an_unclear_label_column():
    table = {"t.csv": "file,colour,shape\n1.png,red,box\n2.png,red,ball\n3.png,blue,ball\n"}
    with pytest.raises(InputError, match=r"only colour, shape\. Set data\.label_column"):
        listed(["1.png", "2.png", "3.png"], table)
    assert list(listed([], table, label_column="Shape").values()) == ["box", "ball", "ball"]
    with pytest.raises(InputError, match="Did you mean 'colour'"):
        listed([], table, label_column="color")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("01.png", "09.png"), r"(?s)1 of its rows name no image.*row 2: img/09\.png is not there"),
        (CLEAN.replace("val", "exam"), "must say train, val or test for each image, not 'exam'"),
        (CLEAN + "img/01.png,dog,train\n", "row 6: .* is 'dog' here, and also 'café'"),
        ("file,a,b\n01.png,1,1\n02.png,0,1\n", "a row marks a and b"),
        ("file,species,breed\n01.png,a,x\n02.png,a,y\n", "any of species, breed"),
        ("file,label\nother.png,a\n", "names no image"),
    ],
)
def test_a_wrong_table_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        listed(EXPECTED, {"labels.csv": content}, "own/labels.csv")
