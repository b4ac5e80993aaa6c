from dqn_vec_extras.offline import main

if __name__ == "__main__":
    main()
