use std::time::Duration;

use tempfile::TempDir;

use super::*;

fn store() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = Store::directory(directory.path()).unwrap();
    (directory, store)
}

async fn put(store: &Store, content: &[u8]) -> ArchiveId {
    store.put("shop", content).await.unwrap()
}

/// The bytes that arrived, and how the stream ended.
async fn read(store: &Store, id: &ArchiveId) -> (Vec<u8>, Result<(), StoreError>) {
    let mut content = Vec::new();
    let result = async {
        let mut archive = store.get(id).await?;
        while let Some(chunk) = archive.chunks.try_next().await? {
            content.extend(chunk);
        }
        Ok(())
    }
    .await;
    (content, result)
}

#[tokio::test]
async fn a_database_among_the_archives_is_never_listed() {
    let (directory, store) = store();
    std::fs::create_dir(directory.path().join("store")).unwrap();
    for file in ["store/meitner.db", "store/meitner.db-wal", "meitner.db"] {
        std::fs::write(directory.path().join(file), "rows").unwrap();
    }
    assert!(store.list(None).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_damaged_archive_is_never_delivered_whole_and_an_upload_repairs_it() {
    let (directory, store) = store();
    let content = vec![7; 1_000_000];
    for damage in [vec![], vec![7; 10], vec![8; 1_000_000], vec![7; 1_000_001]] {
        let id = put(&store, &content).await;
        std::fs::write(directory.path().join(id.to_string()), &damage).unwrap();

        let (received, result) = read(&store, &id).await;
        assert!(matches!(result, Err(StoreError::Damaged(_))), "{result:?}");
        assert!(received.len() < damage.len().max(1));
        assert!(matches!(store.stat(&id).await, Err(StoreError::Damaged(_))));
        assert!(store.list(None).await.unwrap().is_empty());
        let kept = directory.path().join(quarantine_key(&id).as_ref());
        assert!(std::fs::read(&kept).unwrap() == damage);

        put(&store, &content).await;
        assert!(read(&store, &id).await.0 == content);
        assert!(!kept.exists());
    }
}

#[tokio::test]
async fn an_archive_of_no_namespace_is_a_file_at_the_top_whose_damage_is_noticed() {
    let (directory, store) = store();
    let mut staged = store.stage().await.unwrap();
    staged.write(b"code").await.unwrap();
    let id = store.publish(None, staged).await.unwrap();
    assert!(id.is_bare_uuid());
    assert_eq!(store.list(None).await.unwrap()[0].id, id);

    std::fs::write(directory.path().join(id.to_string()), "coda").unwrap();
    assert!(matches!(read(&store, &id).await.1, Err(StoreError::Damaged(_))));
}

#[tokio::test]
async fn an_upload_after_the_look_is_spared() {
    let (_directory, store) = store();
    let id = put(&store, b"code").await;
    let seen = store.list(None).await.unwrap().remove(0);
    put(&store, b"code").await;
    assert!(!store.delete_unless_renewed(&seen).await.unwrap());
    assert!(store.delete_unless_renewed(&store.stat(&id).await.unwrap()).await.unwrap());
    assert!(matches!(store.stat(&id).await, Err(StoreError::NotFound(_))));
}

#[tokio::test]
async fn an_upload_between_the_last_check_and_the_deletion_survives() {
    let (directory, deleter) = store();
    let uploader = Store::directory(directory.path()).unwrap();
    let id = put(&uploader, b"code").await;
    let old = deleter.stat(&id).await.unwrap().meta.e_tag;

    let notice = deleter.post_notice().await.unwrap();
    let upload = tokio::spawn(async move { put(&uploader, b"code").await });
    while deleter.stat(&id).await.unwrap().meta.e_tag == old {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    deleter.remove(&key(&id)).await.unwrap();
    assert!(!upload.is_finished());
    deleter.remove(&notice).await.unwrap();

    upload.await.unwrap();
    assert_eq!(read(&deleter, &id).await.0, b"code");
}

#[tokio::test]
async fn an_upload_survives_a_deletion_that_ended_before_it_looked_for_notices() {
    let (directory, store) = store();
    let id = put(&store, b"code").await;
    let mut written = tokio::fs::File::open(directory.path().join(id.to_string())).await.unwrap();
    store.delete(&id).await.unwrap();

    store.restore_if_deleted(&mut written, 4, &id).await.unwrap();
    assert_eq!(read(&store, &id).await.0, b"code");
}

#[tokio::test(start_paused = true)]
async fn a_dead_deleters_notice_holds_up_one_upload_for_a_while() {
    let (_directory, store) = store();
    store.post_notice().await.unwrap();
    put(&store, b"code").await;
    assert!(store.notices().await.unwrap().is_empty());
}

#[tokio::test]
async fn opening_clears_dead_uploads_and_spares_live_ones() {
    let (directory, store) = store();
    let dead = directory.path().join(staging::INCOMING).join("dead");
    std::fs::write(&dead, "half").unwrap();
    let mut live = store.stage().await.unwrap();
    live.write(b"code").await.unwrap();

    Store::directory(directory.path()).unwrap();
    assert!(!dead.exists());
    assert!(store.list(None).await.unwrap().is_empty());
    let id = store.publish(None, live).await.unwrap();
    assert_eq!(read(&store, &id).await.0, b"code");
}
